"""One real vLLM server on the CPU, started by the product's launcher. The last test kills it."""

import copy
import ipaddress
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pytest
import pytest_asyncio
import torch

from flows.evaluate import evaluate
from flows.launch.compose import compose
from rollproof.config import Settings
from rollproof.engine import vllm, vllm_weights
from rollproof.engine.interface import Request
from rollproof.errors import ConfigError, EpisodeError, RunError
from rollproof.models import Checkpoint
from tests.checks.faults import wrapping
from tests.command import TOY_ENV, VLLM_PYTHON, Folder
from tests.engine.test_contract import *  # noqa: F403  (its tests, on this module's `engine`)
from tests.engine.test_contract import WINDOW

pytestmark = [pytest.mark.servers, pytest.mark.asyncio(loop_scope="module")]

# Long enough to fill a whole block of the prefix cache.
REQUEST = Request(list(range(1000, 1200)), max_tokens=48, temperature=0.7, seed=0, stop_ids=frozenset())


def settings(model: Checkpoint, window: int = WINDOW, **engine: Any) -> Settings:
    return Settings.model_validate(
        {
            "env": {"entry": "unused:Unused", "path": "."},
            "model": {"name": str(model.folder)},
            "engine": {"name": "vllm", "overwrite_weights": True, **engine},
            "limits": {"context_tokens": window},
            "sampling": {"max_tokens": 48},
        }
    )


@dataclass
class Running:
    engine: vllm.VllmEngine
    checkpoint: Checkpoint
    log: Path
    progress: list[str]
    processes: set[psutil.Process]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(checkpoint: Checkpoint, tmp_path_factory: pytest.TempPathFactory) -> AsyncIterator[Running]:
    log = tmp_path_factory.mktemp("vllm") / "vllm.log"
    before, progress = set(psutil.Process().children(recursive=True)), list[str]()
    engine = await vllm.start(settings(checkpoint, python=VLLM_PYTHON), checkpoint, log, progress.append)
    yield Running(engine, checkpoint, log, progress, set(psutil.Process().children(recursive=True)) - before)
    await engine.close()


@pytest.fixture
def engine(running: Running) -> vllm.VllmEngine:
    return running.engine


async def logprob_gap(engine: vllm.VllmEngine, model: Any) -> float:
    reply = await engine.sample(REQUEST)
    with torch.no_grad():
        logits = model(torch.tensor([REQUEST.prompt_ids + reply.ids[:-1]])).logits[0, -len(reply.ids) :]
    expected = (logits / REQUEST.temperature).log_softmax(-1)[range(len(reply.ids)), reply.ids]
    return float((expected - torch.tensor(reply.logprobs)).abs().mean())


async def test_an_api_eval_is_scored_and_a_prompt_past_the_window_is_a_truncation(
    running: Running, prefect_server: None, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    """The run believes in a wider window than the server has, so each episode talks on until the server refuses."""
    monkeypatch.setenv("THE_KEY", running.engine.connection.key)
    api = ["engine=api", f"engine.base_url={running.engine.connection.url}", "engine.api_key_env=THE_KEY"]
    sizes = ["+env.args.turns=30", "eval.tasks=2", "sampling.max_tokens=16", "eval.temperature=0"]
    toy = [*TOY_ENV, "checks.waive.idle_reward=a toy", "checks.waive.reference_reward=a toy", f"run.dir={tmp_path}"]
    wanted = compose(["hardware=cpu", *toy, *api, *sizes, f"model.name={running.checkpoint.folder}"], "evaluate")
    state = await evaluate(wanted, return_state=True)
    if not (tmp_path / "summary.json").exists():
        await state.aresult()
    episodes = (run := Folder(tmp_path)).episodes("eval")
    assert (run.summary["verdict"], len(episodes)) == ("pass", 2)
    for episode in episodes:
        assert (episode.error, episode.causes[-1]) == (None, "context") and episode.reward is not None
        assert 1 < len(episode.calls) < 30 and episode.messages[episode.calls[0].message].message.content
        assert WINDOW - 32 < episode.calls[-1].span.stop <= WINDOW


async def test_it_reports_progress_and_listens_only_on_loopback(running: Running) -> None:
    assert running.progress[0].startswith("starting vLLM")
    assert running.engine.describe()["version"].startswith("0.32.0")
    addresses = {socket.laddr.ip for process in running.processes for socket in process.net_connections()}
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
    assert running.engine.connection.key not in running.log.read_text()


async def test_a_refused_request_fails_only_its_episode(running: Running) -> None:
    with pytest.raises(EpisodeError, match="out of vocabulary"):
        await running.engine.sample(Request([10**6], 1, 1.0, 0, frozenset()))
    assert (await running.engine.complete(REQUEST)).token_count == REQUEST.max_tokens


async def test_a_tied_head_is_updated_and_attaching_restores_the_checkpoint(
    running: Running, reference: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    changed = copy.deepcopy(reference)
    embeddings = changed.get_input_embeddings().weight.data
    embeddings += 0.2 * embeddings.std() * torch.randn(embeddings.shape, generator=torch.Generator().manual_seed(0))
    assert await logprob_gap(running.engine, changed) > 0.2
    await running.engine.load_weights(changed.state_dict())
    assert await logprob_gap(running.engine, changed) < 0.08
    assert list(running.log.parent.iterdir()) == [running.log]

    monkeypatch.setenv("THE_KEY", running.engine.connection.key)
    attaching = settings(running.checkpoint, base_url=running.engine.connection.url, api_key_env="THE_KEY")
    attached = await vllm.start(attaching, running.checkpoint, running.log, print)
    assert await logprob_gap(attached, reference) < 0.08
    await attached.load_weights(changed.state_dict())
    assert await logprob_gap(attached, changed) < 0.08
    await attached.close()
    assert await running.engine.connection.is_healthy()


async def test_without_its_cure_the_stale_output_head_is_caught(running, reference, run_smoke, monkeypatch):
    """The cure is to send a tied head under its own name too."""

    def as_a_checkpoint_is_saved(write, weights, folder):
        write({name: tensor for name, tensor in weights.items() if name != "lm_head.weight"}, folder)

    await running.engine.load_weights(reference.state_dict())  # the head that will stay
    wrapping(vllm_weights, "write_weights", as_a_checkpoint_is_saved)(monkeypatch)
    monkeypatch.setenv("THE_KEY", running.engine.connection.key)
    attached = ["engine=vllm", f"engine.base_url={running.engine.connection.url}", "engine.api_key_env=THE_KEY"]
    attached += ["engine.overwrite_weights=true", f"model.name={running.checkpoint.folder}"]
    small = [f"limits.context_tokens={WINDOW}", "train.steps=1", "train.tasks_per_step=1"]
    run = await run_smoke(*attached, *small, model="smollm2")
    assert {name for name, status in run.checks.items() if status == "fail"} == {"weights_synced"}
    assert "after loading a deliberately changed copy" in run.finding("weights_synced")["detail"]


async def test_attaching_checks_the_key_and_the_window(running: Running, monkeypatch: pytest.MonkeyPatch) -> None:
    attaching = settings(
        running.checkpoint, 1024, base_url=f"{running.engine.connection.url}/v1", api_key_env="THE_KEY"
    )
    for key, advice in (("wrong", "refused the key"), (running.engine.connection.key, "--max-model-len 1024")):
        monkeypatch.setenv("THE_KEY", key)
        with pytest.raises(ConfigError, match=advice):
            await vllm.start(attaching, running.checkpoint, running.log, print)


async def test_a_dead_worker_ends_the_run_and_nothing_is_left(running: Running) -> None:
    next(process for process in running.processes if "Worker" in process.name()).kill()
    with pytest.raises(RunError, match=r"(?s)is down.*The end of .*vllm\.log"):
        await running.engine.sample(REQUEST)
    await running.engine.close()
    _, alive = psutil.wait_procs(list(running.processes), timeout=2)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
