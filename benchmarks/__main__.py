import argparse
import json

from benchmarks.smoke import checks_overhead

BENCHMARKS = {"checks_overhead": checks_overhead}

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("name", nargs="?", choices=list(BENCHMARKS), help="all of them, if left out")
parser.add_argument("--json", action="store_true", help="end with one JSON object of name: ratio")
options = parser.parse_args()
ratios = {name: round(measure(), 3) for name, measure in BENCHMARKS.items() if options.name in (None, name)}
print(json.dumps(ratios) if options.json else "\n".join(f"{name}: {ratio}" for name, ratio in ratios.items()))
