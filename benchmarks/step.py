"""A whole RL step: rollouts, update and sync. Each side's second step is timed."""

import functools
import json
from collections.abc import Callable
from statistics import geometric_mean

from benchmarks.commands import DRILL, WAIVED, flow, measure, peer_python, scratch
from benchmarks.peers import plain
from benchmarks.workloads import GROUP, LR, TASKS, TEMPERATURE, WORKLOADS
from rollproof.report.tracking.record import read_metrics


def step_vs_trl() -> float:
    def step(name: str, dtype: str) -> tuple[float, int]:
        output = measure(peer_python("trl", "torch", locked=True), "-m", "benchmarks.peers.grpo", name, dtype).output
        seconds, tokens = json.loads(output.splitlines()[-1])
        return seconds, tokens

    return _against("TRL", step)


def step_vs_plain() -> float:
    return _against("the plain loop", lambda name, dtype: plain.time_step(WORKLOADS[name], dtype))


def _against(peer: str, step: Callable[[str, str], tuple[float, int]]) -> float:
    ratios = []
    for name in WORKLOADS:
        ours, our_tokens, dtype = _our_step(name)
        theirs, their_tokens = step(name, dtype)
        print(
            f"{name}, {dtype}: {ours:.1f} s for {our_tokens} sampled tokens; {peer} {theirs:.1f} s for {their_tokens}"
        )
        ratios.append(theirs / ours)
    return geometric_mean(ratios)


@functools.cache
def _our_step(name: str) -> tuple[float, int, str]:
    """From one step's metrics to the next one's, so with Prefect, Parquet and MLflow. The peers check nothing."""
    workload, script = WORKLOADS[name], scratch() / "script.json"
    prompts = [*workload.prompts(1), *workload.prompts(2)]
    script.write_text(json.dumps({"prompts": prompts, "follow_ups": workload.follow_ups}))
    sizes = [f"train.tasks_per_step={TASKS}", f"train.group_size={GROUP}", "train.steps=2", "warmup.steps=0"]
    sampling = [f"sampling.max_tokens={workload.reply_tokens}", f"sampling.temperature={TEMPERATURE}"]
    _, run = flow("smoke", *DRILL, f"+env.args.script={script}", *sizes, *sampling, f"train.lr={LR}", *WAIVED)
    first, second = (point for point in read_metrics(run.folder) if point.name == "train/loss_tokens")
    assert first.time and second.time
    return second.time - first.time, int(second.value), run.config["pins"]["model"]["dtype"]
