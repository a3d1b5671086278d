"""A small smoke, and a way to strike in the middle of each of its stages. Only the timing is planted."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from flows.launch.compose import compose
from flows.smoke import smoke
from rollproof import audit, load_run
from rollproof.audit.player import Player
from rollproof.envhost.client import Session
from rollproof.episode import ToolCall
from rollproof.harness.rlm import ReplAgent
from rollproof.report.tracking.record import read_metrics
from rollproof.rollout.runner import Runner
from rollproof.store import batch
from tests.command import TOY_ENV, Folder

IN_AN_EPISODE = {
    "audit": "audit",
    "warm-up": "warmup-0-1-0",
    "eval before": "eval_before-0-1-0",
    "rollouts": "train-1-1-1",
    "eval after": "eval-1-1-0",
}
"""While this episode's code waits for its tool, and earlier episodes of the stage are on disk."""
IN_A_WRITE = {
    "start": "tokenizer.json",
    "sync probe": "sync_probe-00000.json",
    "update": "update-00001.json",
    "sync": "sync-00001.json",
    "checkpoint": "step-00001",
    "last probe": "last_probe-00001.json",
    "verdict": "junit.xml",
}
"""When this file is written and does not have its name yet."""
STAGES = ["start", "audit", "warm-up", "sync probe", "eval before", "rollouts"]
STAGES += ["update", "sync", "checkpoint", "last probe", "eval after", "verdict"]

# One episode at a time, so that it is known which was in flight, and a run can be repeated.
SMALL = ["hardware=cpu", *TOY_ENV, "env.entry=toybox.workbench:Workbench", "harness=rlm", "engine.concurrency=1"]
SMALL += ["warmup.steps=1", "warmup.tasks_per_step=3", "train.steps=1", "train.tasks_per_step=2", "train.group_size=4"]
SMALL += ["eval.tasks=3", "audit.tasks=2", "train.lr=1e-3", "model.dtype=float32", "run.traces=0"]
SMALL += ["sampling.max_tokens=16", "checks.truncation_share=1", "limits.turns=2"]
SMALL += [f"checks.waive.{name}=a toy" for name in audit.NAMES if name != "reference_reward"]
PLANNED = {"warmup": 3, "eval_before": 3, "train": 8, "eval": 3}


@contextlib.contextmanager
def striking(stages, strike):
    """Calls `strike(stage)` once in each of these. Yields those that it has not come to yet."""
    due, playing = list(stages), []

    def reach(places, here):
        for stage in [stage for stage in due if places.get(stage) == here]:
            due.remove(stage)
            strike(stage)

    def before(owner, method, hook):
        original = getattr(owner, method)

        def hooked(*arguments):
            hook(*arguments)
            return original(*arguments)

        patch.setattr(owner, method, hooked)

    async def use(session, name, arguments, original=Session.use):
        if any(IN_AN_EPISODE.get(stage) == playing[-1] for stage in due):
            await asyncio.sleep(4 * batch.FLUSH_SECONDS)  # in one event loop, the save comes first
            reach(IN_AN_EPISODE, playing[-1])
        return await original(session, name, arguments)

    def calls_in(agent, reply, original=ReplAgent.calls_in):
        """A random model writes no code, so its words are handed in for it."""
        return original(agent, reply) or (ToolCall("python", {"code": f"look()\nwork({reply.answer!a})"}),)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "FLUSH_SECONDS", 0.1)
        patch.setattr(Session, "use", use)
        patch.setattr(ReplAgent, "calls_in", calls_in)
        before(Runner, "_play", lambda _, episode, *rest: playing.append(episode.episode_id))
        before(Player, "play", lambda player, *rest: playing.append("audit" if _has_a_repl(player) else "plain"))
        for method in ("replace", "rename"):
            before(Path, method, lambda _, target: reach(IN_A_WRITE, Path(target).name))
        yield due


def _has_a_repl(player):
    return hasattr(player.harness, "new_repl")


async def sit(model, folder, *overrides):
    """One sitting of the run in this folder. Raises what broke it."""
    settings = compose([*SMALL, f"model.name={model}", f"run.dir={folder}", "run.resume=true", *overrides])
    run = Folder(folder)
    run.state = await smoke(settings, return_state=True)
    if run.state.name not in ("Pass", "Fail", "Inconclusive"):
        await run.state.aresult()
    return run


def stored(folder):
    """By id, which none may share."""
    episodes = list(load_run(folder).episodes("warmup", "train", "eval"))
    by_id = {episode.episode_id: episode for episode in episodes}
    assert len(by_id) == len(episodes)
    return by_id


def whole(folder):
    """The episodes of a run that must have each of them, and each point of a metric, once."""
    episodes = stored(folder)
    assert Counter(episode.stage for episode in episodes.values()) == PLANNED
    points = Counter((point.name, point.step) for point in read_metrics(folder) if not point.name.startswith("time/"))
    assert set(points.values()) == {1}
    return episodes


def outcomes(folder):
    return {name: (episode.reward, episode.error, episode.messages) for name, episode in whole(folder).items()}


def children(word=""):
    """This process's, whose command line holds the word."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * (word in " ".join(child.cmdline()))
    return found


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert survivors(processes) == []


def survivors(processes, seconds=60):
    """It reaps none, since their parents must see how they ended."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_lives, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return alive


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def of_home(home):
    """Every process that was started for a run in this home, orphans too."""
    found = []
    for process in psutil.process_iter(["environ"], ad_value={}):
        places = [(process.info["environ"] or {}).get(name, "") for name in ("ROLLPROOF_HOME", "ROLLPROOF_CACHE")]
        if process.pid != os.getpid() and any(Path(place).is_relative_to(home) for place in places):
            found.append(process)
    return found
