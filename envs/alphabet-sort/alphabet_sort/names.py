"""Model-written lists. Each name is one word of plain letters, so that its place in the alphabet is beyond dispute."""

_FIRST = """
Ada Alan Amir Anna Ben Bianca Boris Carl Chen Clara Dana David Diego Elena Emma Eric Farah Felix Fiona Grace Greta
Hana Henry Hugo Ida Igor Ivan Jack Jade Julia Karim Kate Kofi Laura Leo Lucy Maria Mark Mei Nadia Nina Noah Olga Omar
Oscar Paul Petra Priya Quinn Ravi Rosa Ruth Sam Sara Sofia Tara Tom Uma Vera Victor Wendy Xavier Yara Yuki Zoe
"""
_LAST = """
Abbott Adams Ali Baker Berg Brown Castro Clark Cohen Costa Davis Diaz Dubois Ellis Evans Fischer Ford Fox Garcia Green
Gupta Hall Hansen Hill Ibrahim Ito Jensen Jones Khan Kim King Lee Lewis Lopez Meyer Miller Moore Nelson Nguyen Novak
Okafor Olsen Ortiz Park Patel Perez Reed Rossi Sato Silva Singh Smith Tanaka Taylor Turner Usman Vargas Vega Walker
Wang White Xu Yang Young Zhang
"""
FIRST_NAMES = _FIRST.split()
LAST_NAMES = _LAST.split()
