"""Eval episodes of four turns with a tool, against a server that takes no time."""

import os
from pathlib import Path

from benchmarks.commands import DRILL, Measured, flow, measure, peer_python, scratch
from benchmarks.instant import Instant, instant_server
from rollproof.evaluation.checks import SCREEN_CHECKS
from rollproof.store.stored_run import StoredRun

EPISODES, PEER_EPISODES = 4000, 16
UNSCREENED = [f"checks.waive.{name}=benchmark" for name in SCREEN_CHECKS]


def rollouts_vs_verifiers() -> float:
    """vf-run starts a process for each episode. It gets the better of two concurrencies."""
    folder, cores = peer_python(Path(__file__).with_name("peers") / "counting").parent, os.cpu_count() or 1
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "NO_KEY": "none", "UV_COMPILE_BYTECODE": "1"}
    with instant_server() as server:
        # Unless told otherwise, it would use its makers' cloud for the model and the runtime.
        command = [folder / "vf-run", "counting", "-m", "instant", "-r", "1"]
        command += ["--client.base-url", server.url, "--client.api-key-var", "NO_KEY"]
        command += ["--env.agent.runtime.type", "subprocess", "--env.agent.harness.id", "null"]
        rates = []
        for episodes, concurrency in [(1, 1), (PEER_EPISODES, cores), (PEER_EPISODES, 2 * cores)]:
            measure(*command, "-n", episodes, "-c", concurrency, "-o", scratch(), variables=variables)
            rates.append(server.episodes_per_second(episodes))
    print(f"vf-run: {rates[1]:.2f} and {rates[2]:.2f} episodes/s")
    return _our_rate("default") / max(rates[1:])


def rlm_vs_default() -> float:
    """Under rlm, each turn's code makes the call that the default harness makes itself. The order is ABBA."""
    first, rlm, rlm_again, last = map(_our_rate, ("default", "rlm", "rlm", "default"))
    return (rlm + rlm_again) / (first + last)


def evaluate(server: Instant, episodes: int, *overrides: str) -> tuple[Measured, StoredRun]:
    api = ["engine=api", f"engine.base_url={server.url}", "model.name=instant"]
    sizes = ["eval.tasks=1000", f"eval.attempts={episodes // 1000}"]
    measured, run = flow("evaluate", *DRILL, *api, *UNSCREENED, *sizes, *overrides)
    if not (run.summary and run.summary["results"]["counts"]["scored"] == episodes):
        raise SystemExit(measured.output)
    return measured, run


def _our_rate(harness: str) -> float:
    with instant_server() as server:
        measured, _ = evaluate(server, EPISODES, f"harness={harness}")
        rate = server.episodes_per_second(EPISODES)
    print(f"harness={harness}: {rate:.0f} episodes/s; the whole command took {measured.seconds:.1f} s for {EPISODES}")
    return rate
