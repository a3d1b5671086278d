"""A model-written list of common words. For SmolLM2, each is one token with or without a space before it."""

_WORDS = """
air apple arm art baby bag ball band bank base bear bed bell big bird black block blood blue board boat body bone book
box boy brain bread bridge brown bus business camp cap car card case cat chain chair child church circle city class
clean clock cloud coat cold color corn country cover cross cup dark day deep dog door dream drive dry ear earth east
edge egg eye face fall family farm fast father field film fire fish flag flat floor flower fly food foot forest fox
free fresh friend front fruit game gas gate girl glass gold good grass green ground group hair half hall hand happy
hard hat head heart heat high hill home horse hot hour house ice iron job key king lake land large leaf left leg
letter life light line lion list long love low machine mail man map market meat metal milk mind money month moon
mother mouse mouth music name nest net new night north note number ocean office oil old orange page paper park party
path pen people picture place plane plant plate play point pool power quick rain red rice rich right ring river road
rock room root rose round salt sand school sea seed shape sheet ship shop short side sign skin sky sleep slow small
snow soft song sound south space spring square star step stone store storm story street strong sugar summer sun sweet
table tail team time tool top tower town train tree video voice walk wall warm watch water wave week west wheel white
wild wind window wine wing winter wood word work world yard year yellow young
"""
WORDS = _WORDS.split()
