"""`rollproof compare`: is the second run worse than the first?"""

import argparse

from flows.launch.status import STATUS
from rollproof import load_run
from rollproof.errors import ConfigError, describe_problems
from rollproof.report.terminal import Terminal, say

_STATUS = {"no_regression": STATUS["pass"], "regression": STATUS["fail"], "incomparable": STATUS["inconclusive"]}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "rollproof compare",
        description="Compare two runs' reward, truncation, errors and length, paired by task.",
        epilog="Exit status: 0 no regression found, 1 a regression, 3 they cannot be compared.",
    )
    parser.add_argument("baseline", metavar="BASELINE", help="a run's folder, its name, or `latest`")
    parser.add_argument("candidate", metavar="CANDIDATE", help="the same")
    parser.add_argument("--stage", choices=["eval_before", "eval"], help="by default, the first that each run has")
    parser.add_argument("--cells", type=int, default=1, metavar="N", help="how many comparisons you judge together")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a threshold: reward=0.02")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--markdown", action="store_true", help="for a pull request")
    form.add_argument("--json", action="store_true", help="everything, for a program")
    options = parser.parse_args(arguments)
    if options.cells < 1:
        parser.error("--cells must be at least 1")

    from pydantic import ValidationError

    from rollproof.regression import Thresholds, compare, wording

    try:
        thresholds = Thresholds.model_validate_strings(dict(item.partition("=")[::2] for item in options.set))
    except ValidationError as error:
        raise ConfigError(describe_problems(error.errors(), list(Thresholds.model_fields))) from None
    runs = load_run(options.baseline), load_run(options.candidate)
    comparison = compare(*runs, stage=options.stage, cells=options.cells, thresholds=thresholds)
    if options.json or options.markdown:
        say(wording.as_json(comparison) if options.json else wording.as_markdown(comparison), stderr=False)
    else:
        Terminal(stderr=False).show(*wording.for_terminal(comparison), wrap=True)
    return _STATUS[comparison.status]
