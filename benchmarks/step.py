"""A whole RL step: rollouts, update and sync. Each side's last step is timed."""

import functools
import json
import sys
from statistics import geometric_mean

from benchmarks.commands import DRILL, WAIVED, flow, measure, peer_python, scratch
from benchmarks.workloads import GROUP, LR, STEPS, TASKS, TEMPERATURE, WORKLOADS
from rollproof.report.tracking.record import read_metrics

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""rollproof tunes glibc's allocator, so the peers get that too."""


def step_vs_trl() -> float:
    return _against("TRL", peer_python("trl", "torch", locked=True), "benchmarks.peers.grpo")


def step_vs_plain() -> float:
    return _against("the plain loop", sys.executable, "benchmarks.peers.plain")


def _against(peer: str, python: object, module: str) -> float:
    ratios = []
    for name in WORKLOADS:
        ours, our_tokens, dtype = _our_step(name)
        output = measure(python, "-m", module, name, dtype, variables=KEEP_FREED_MEMORY).output
        theirs, their_tokens = json.loads(output.splitlines()[-1])
        print(
            f"{name}, {dtype}: {ours:.1f} s for {our_tokens} sampled tokens; {peer} {theirs:.1f} s for {their_tokens}"
        )
        ratios.append(theirs / ours)
    return geometric_mean(ratios)


@functools.cache
def _our_step(name: str) -> tuple[float, int, str]:
    """From one step's metrics to the next one's, so with Prefect, Parquet and MLflow. The peers check nothing."""
    workload, script = WORKLOADS[name], scratch() / "script.json"
    prompts = [prompt for step in STEPS for prompt in workload.prompts(step)]
    script.write_text(json.dumps({"prompts": prompts, "follow_ups": workload.follow_ups}))
    sizes = [f"train.tasks_per_step={TASKS}", f"train.group_size={GROUP}"]
    training = [f"train.steps={len(STEPS)}", "warmup.steps=0", f"train.lr={LR}"]
    sampling = [f"sampling.max_tokens={workload.reply_tokens}", f"sampling.temperature={TEMPERATURE}"]
    _, run = flow("smoke", *DRILL, f"+env.args.script={script}", *sizes, *sampling, *training, *WAIVED)
    *_, previous, last = (point for point in read_metrics(run.folder) if point.name == "train/loss_tokens")
    assert previous.time and last.time
    return last.time - previous.time, int(last.value), run.config["pins"]["model"]["dtype"]
