"""Where the default smoke's time goes."""

import functools

from benchmarks.commands import WAIVED, flow

DEFAULT = ["env=wikispeedia", "harness=rlm"]
TINY = ["warmup.steps=0", "train.steps=0", "train.tasks_per_step=1", "eval.tasks=1"]
USEFUL = ("rollouts", "warmup", "updates", "syncs")


def useful_share() -> float:
    """Sampling and training, over the command's wall time. What the checks sample and score does not count."""
    _warm_the_home()
    wall, stages = _timed("the default smoke", [])
    return sum(stages[name] for name in USEFUL) / wall


def checks_overhead() -> float:
    """Wall time with every check over wall time with all waived. The order is ABBA, so that drift cancels."""
    _warm_the_home()
    seconds = {"with": 0.0, "without": 0.0}
    for side in ("with", "without", "without", "with"):
        seconds[side] += _timed(f"{side} checks", WAIVED if side == "without" else [])[0]
    return seconds["with"] / seconds["without"]


@functools.cache
def _warm_the_home() -> None:
    _timed("a tiny smoke, to warm the home", [*TINY, *WAIVED])


def _timed(label: str, overrides: list[str]) -> tuple[float, dict[str, float]]:
    measured, run = flow("smoke", *DEFAULT, *overrides)
    assert run.summary
    stages = {name[5:]: value for name, value in run.summary["metrics"].items() if name.startswith("time/")}
    times = ", ".join(f"{name} {value:.1f}" for name, value in stages.items())
    print(f"{label}: {run.summary['verdict']}, {measured.seconds:.1f} s, {measured.peak_bytes / 1e9:.1f} GB ({times})")
    return measured.seconds, stages
