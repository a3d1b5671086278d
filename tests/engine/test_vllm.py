"""The vLLM engine without vLLM: its checks, its wire format, and servers that misbehave."""

import asyncio
import base64
import contextlib
import io
import json
import socket
import subprocess
import sys
import tomllib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pytest
import torch
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from safetensors.torch import load_file

from rollproof.config import Settings
from rollproof.engine import vllm, vllm_launcher
from rollproof.engine.interface import Adapter, PromptTooLongError, Request, SampledText, SampledTokens
from rollproof.episode import EvalEpisode, TrainEpisode
from rollproof.errors import ConfigError, EpisodeError, RunError
from rollproof.gpu.devices import Gpu
from rollproof.gpu.queue import Placement
from rollproof.models import Checkpoint
from rollproof.paths import SHIPPED
from rollproof.servers import free_port
from rollproof.store.files import read_episodes, write_episodes
from tests.scripted import ScriptedEngine

REQUEST = Request([5, 6, 7], max_tokens=4, temperature=0.7, seed=1, stop_ids=frozenset([2]), stop_strings=("END",))


def settings(device: str = "cpu", steps: int = 1, rank: int | None = None, **engine: Any) -> Settings:
    return Settings.model_validate(
        {
            "env": {"entry": "unused:Unused", "path": "."},
            "model": {"name": "team/model"},
            "engine": {"name": "vllm", "overwrite_weights": True, **engine},
            "hardware": {"device": device},
            "limits": {"context_tokens": 1024},
            "train": {"steps": steps, "lora_rank": rank},
        }
    )


async def start(folder: Path, steps: int = 1, **engine: Any) -> vllm.VllmEngine:
    checkpoint = Checkpoint(folder, "bfloat16", "cpu")
    return await vllm.start(settings(steps=steps, **engine), checkpoint, folder / "vllm.log", print)


@dataclass
class Mock:
    """Answers as vLLM does, until a test changes a field."""

    url: str = ""
    model: dict[str, Any] = field(default_factory=lambda: {"id": "alias", "root": "team/model", "max_model_len": 1024})
    choice: dict[str, Any] = field(default_factory=dict)
    probe_logprob: float = 0.0
    statuses: dict[str, int] = field(default_factory=dict)
    delay: float = 0
    completions: list[dict[str, Any]] = field(default_factory=list)
    loads: list[dict[str, torch.Tensor]] = field(default_factory=list)
    adapters: dict[str, Path] = field(default_factory=dict)
    has_experts: bool = False

    async def answer(self, request: web.Request) -> web.Response:
        if status := self.statuses.get(request.path):
            return web.Response(status=status, text=f"refused {request.headers.get('Authorization')}")
        if request.path == "/v1/completions":
            await asyncio.sleep(self.delay)
            return web.json_response(self.complete(await request.json()))
        if request.path in ("/collective_rpc", "/v1/load_lora_adapter") and not (call := await request.json()):
            return web.Response(status=400)
        if request.path == "/collective_rpc":
            self.load(Path(call["kwargs"]["weights_path"]))
        if request.path == "/v1/load_lora_adapter":
            self.load(self.adapters.setdefault(call["lora_name"], Path(call["lora_path"])))
            return web.Response(text="Success: LoRA adapter added successfully.")
        if request.path == "/v1/unload_lora_adapter":
            del self.adapters[(await request.json())["lora_name"]]
            return web.Response(text="Success: LoRA adapter removed successfully.")
        fixed = {"/v1/models": {"data": [self.model]}, "/version": {"version": "1.2.3"}}
        return web.json_response(fixed.get(request.path, {"success": False}))

    def load(self, folder: Path) -> None:
        self.loads.append({k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()})

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        self.completions.append(body)
        logprobs = [self.probe_logprob] if body["top_k"] == 1 else [-0.5, -0.25]
        choice = {"text": "hi", "finish_reason": "stop", "stop_reason": 2, "prompt_token_ids": body["prompt"]}
        choice |= {"token_ids": [9, 2], "logprobs": {"token_logprobs": logprobs}}
        if self.has_experts:  # each row holds its position
            rows = np.arange(body.get("routed_experts_prompt_start", 0), len(body["prompt"]) + len(logprobs) - 1)
            np.save(file := io.BytesIO(), np.tile(rows[:, None, None], (1, 3, 2)).astype("uint16"))
            choice["routed_experts"] = base64.b64encode(file.getvalue()).decode()
        choice |= {"finish_reason": "length"} if body["top_k"] == 1 else self.choice
        return {
            "choices": [choice],
            "usage": {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(logprobs)},
        }


@pytest.fixture
async def mock() -> AsyncIterator[Mock]:
    async with serving() as mock:
        yield mock


@contextlib.asynccontextmanager
async def serving() -> AsyncIterator[Mock]:
    mock, app = Mock(), web.Application()
    app.router.add_route("*", "/{route:.*}", mock.answer)
    async with LoopbackServer(app) as server:
        mock.url = str(server.make_url("/v1/"))
        yield mock


@pytest.fixture
async def engine(mock: Mock, tmp_path: Path) -> AsyncIterator[vllm.VllmEngine]:
    engine = await start(tmp_path, steps=0, base_url=mock.url)
    yield engine
    await engine.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a CUDA build, but hardware.device=cpu"),
        ({"python": "absent/bin/python"}, "engine.python=absent/bin/python is not a program"),
        ({"requirement": "vllm>=0.30"}, "engine.requirement=vllm>=0.30 must name one exact version"),
        ({"base_url": "http://127.0.0.1:1", "api_key_env": "sk_pasted_key"}, "engine.api_key_env names is not set"),
    ],
)
def test_check_refuses_what_cannot_work(options: dict[str, Any], message: str) -> None:
    with pytest.raises(ConfigError, match=message) as error:
        vllm.check(settings(**options))
    assert "sk_pasted_key" not in str(error.value)


async def test_adapters_in_float32_are_refused_on_cuda(tmp_path: Path) -> None:
    wanted = settings("cuda", rank=16, python="false")
    with pytest.raises(ConfigError, match=r"float32.*engine\.adapters=false"):
        await vllm.start(wanted, Checkpoint(tmp_path, "float32", "cuda"), tmp_path / "vllm.log", print)


def test_the_default_pin_is_the_declared_one() -> None:
    declared = tomllib.loads((SHIPPED / "pyproject.toml").read_text())["project"]["optional-dependencies"]["vllm"]
    vllm.check(on_gpu := settings("cuda"))
    pin = vllm_launcher.pin(on_gpu.engine)
    assert ([pin.requirement], pin.with_envkit) == (declared, False)


def test_importing_it_is_light() -> None:
    code = "import sys, rollproof.engine.vllm; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_requirement_is_installed_and_its_failure_shows_the_log(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path))
    with pytest.raises(RunError, match=r"(?s)exited while starting.*pins/requirement-.*No module named 'vllm'"):
        await start(tmp_path, requirement="six==1.16.0")


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_a_start_that_hangs_leaves_nothing_running(tmp_path: Path, ending: str) -> None:
    python, log = tmp_path / "python", tmp_path / "vllm.log"
    python.write_text("#!/bin/sh\nsleep 600 &\necho child $!\nwait\n")
    python.chmod(0o755)
    starting = asyncio.create_task(start(tmp_path, python=str(python), start_seconds=3 if ending == "timeout" else 60))
    while not (log.exists() and log.read_text()):
        await asyncio.sleep(0.02)
    child = psutil.Process(int(log.read_text().split()[1]))
    if ending == "cancel":
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
    else:
        with pytest.raises(RunError, match=rf"(?s)engine.start_seconds=3.*child {child.pid}"):
            await starting
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"model": {"id": "b", "root": "b", "max_model_len": 1024}}, "serves b.*--served-model-name team/model"),
        ({"model": {"id": "team/model", "root": "b", "max_model_len": 512}}, "--max-model-len 1024"),
        ({"model": {"id": "team/model", "root": "/absent", "max_model_len": 1024}}, "run it on this file system"),
        ({"model": {"id": "team/model"}}, "not the model list of a vLLM server"),
        ({"probe_logprob": -1.5}, "--logprobs-mode processed_logprobs"),
        ({"statuses": {"/collective_rpc": 404}}, "VLLM_SERVER_DEV_MODE=1"),
        ({"statuses": {"/v1/models": 401}}, "needs a key.*engine.api_key_env"),
    ],
)
async def test_an_unfit_server_is_refused_untouched(
    mock: Mock, tmp_path: Path, changes: dict[str, Any], advice: str
) -> None:
    vars(mock).update(changes)
    with pytest.raises(ConfigError, match=advice):
        await start(tmp_path, base_url=mock.url)
    assert mock.loads == []


async def test_a_run_without_training_leaves_the_weights_alone(mock: Mock, tmp_path: Path) -> None:
    engine = await start(tmp_path, steps=0, base_url=mock.url)
    await engine.close()
    assert engine.describe() == {"version": "1.2.3", "base_url": mock.url.removesuffix("/v1/")}
    assert mock.loads == []


async def test_attaching_to_nothing_is_a_run_error(tmp_path: Path) -> None:
    with pytest.raises(RunError, match=r"vLLM at http://127.0.0.1:\d+ is down"):
        await start(tmp_path, base_url=f"http://127.0.0.1:{free_port()}")


async def test_the_key_stays_out_of_errors(mock: Mock, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("THE_KEY", "secret\n")
    mock.statuses["/v1/completions"] = 500
    with pytest.raises(RunError, match=r"refused Bearer <key>$"):
        await start(tmp_path, base_url=mock.url, api_key_env="THE_KEY")


async def test_the_wire_format(mock: Mock, engine: vllm.VllmEngine) -> None:
    assert await engine.sample(REQUEST) == SampledTokens([9, 2], [-0.5, -0.25], "stop", REQUEST.prompt_ids)
    assert await engine.complete(REQUEST) == SampledText("hi", 2, "stop")
    train, evaluate = mock.completions[-2:]
    assert train == evaluate | {"logprobs": 0, "return_token_ids": True}
    assert not [key for key in evaluate if "logprob" in key or "expert" in key or key.startswith(("return_", "echo"))]
    expected = {"model": "alias", "prompt": [5, 6, 7], "temperature": 0.7, "seed": 1, "max_tokens": 4}
    expected |= {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    expected |= {"presence_penalty": 0, "frequency_penalty": 0, "ignore_eos": True, "stop_token_ids": [2]}
    assert expected.items() <= evaluate.items()


async def test_the_window_bounds_a_request(mock: Mock, engine: vllm.VllmEngine) -> None:
    await engine.sample(replace(REQUEST, prompt_ids=[5] * 1022))
    assert mock.completions[-1]["max_tokens"] == 2
    with pytest.raises(PromptTooLongError):
        await engine.complete(replace(REQUEST, prompt_ids=[5] * 1024))


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"prompt_token_ids": None}, "did not echo the prompt"),
        ({"token_ids": [9]}, "1 ids and 2 logprobs"),
        ({"logprobs": None}, "2 ids and 0 logprobs"),
        ({"logprobs": {"token_logprobs": [-1, float("nan")]}}, "malformed.*finite"),
        ({"finish_reason": "abort"}, "malformed.*finish_reason"),
        ({"stop_reason": 0}, "not asked to stop"),
        ({"finish_reason": "length"}, "cut a reply at 2 tokens, not 4"),
    ],
)
async def test_a_wrong_answer_fails_the_episode(
    mock: Mock, engine: vllm.VllmEngine, choice: dict[str, Any], message: str
) -> None:
    mock.choice = choice
    with pytest.raises(EpisodeError, match=message):
        await engine.sample(REQUEST)


async def test_only_an_unhealthy_server_ends_the_run(mock: Mock, tmp_path: Path) -> None:
    engine = await start(tmp_path, steps=0, base_url=mock.url, request_seconds=2)
    mock.delay = 3
    with pytest.raises(EpisodeError, match=r"engine\.request_seconds"):
        await engine.sample(REQUEST)
    mock.statuses["/v1/completions"] = 500
    with pytest.raises(EpisodeError, match="with 500"):
        await engine.sample(REQUEST)
    mock.statuses["/health"] = 503
    with pytest.raises(RunError, match="is down"):
        await engine.sample(REQUEST)
    await engine.close()


async def test_weights_arrive_whole_under_a_new_cache_salt_and_leave_no_files(
    mock: Mock, engine: vllm.VllmEngine, tmp_path: Path
) -> None:
    tied = torch.randn(4, 2, requires_grad=True)
    weights = {"embeddings": tied, "head": tied, **{f"layer{index}": torch.randn(2, 3).T for index in range(40)}}
    await engine.sample(REQUEST)
    await engine.load_weights(weights)
    await engine.sample(REQUEST)
    torch.testing.assert_close(mock.loads[-1], weights, rtol=0, atol=0)
    assert mock.completions[-1]["cache_salt"] != mock.completions[-2]["cache_salt"]
    mock.statuses["/collective_rpc"] = 500
    with pytest.raises(RunError, match="could not load the new weights"):
        await engine.load_weights(weights)
    assert list(tmp_path.iterdir()) == []


async def test_a_prompt_that_was_read_differently_is_handed_on_as_evidence(mock: Mock, engine: vllm.VllmEngine) -> None:
    mock.choice = {"prompt_token_ids": [1, 6, 7]}
    assert (await engine.sample(REQUEST)).prompt_ids == [1, 6, 7]


def adapter(value: float) -> Adapter:
    return Adapter({"base_model.model.q.lora_A.weight": torch.full((2, 3), value)}, {"r": 2, "lora_alpha": 4})


async def test_each_adapter_reaches_every_server_under_a_new_name_and_the_old_one_goes(mock, tmp_path):
    async with serving() as second:
        engine = await start(tmp_path, rank=2, adapters=True, base_url=mock.url, replica_urls=[second.url])
        for value in (1.0, 2.0):
            await engine.load_adapter(adapter(value))
            for replica, server in zip(engine.replicas(), (mock, second), strict=True):
                await replica.complete(REQUEST)
                ((name, folder),) = server.adapters.items()
                assert (server.completions[-1]["model"], list(tmp_path.iterdir())) == (name, [folder])
                torch.testing.assert_close(server.loads[-1], adapter(value).tensors)
        assert all(mock.completions[-1][key] != mock.completions[-2][key] for key in ("model", "cache_salt"))
        assert json.loads((folder / "adapter_config.json").read_text()) == adapter(2).config
        second.statuses["/v1/load_lora_adapter"] = 500
        with pytest.raises(RunError, match=r"could not change to the adapter.*engine\.adapters=false"):
            await engine.load_adapter(adapter(3.0))
        await engine.close()
    assert (mock.adapters, second.adapters, list(tmp_path.iterdir())) == ({}, {}, [])


async def test_weights_reach_every_server_and_an_episode_stays_with_one(mock, tmp_path):
    async with serving() as second:
        engine = await start(tmp_path, steps=0, base_url=mock.url, replica_urls=[second.url])
        await engine.load_weights({"layer": torch.ones(2)})
        for number in range(16):
            for turn in range(2):
                await engine.sample(replace(REQUEST, prompt_ids=[number], seed=turn, episode_id=f"train-1-0-{number}"))
        await engine.close()
    first_ones, others = ({body["prompt"][0] for body in server.completions[1:]} for server in (mock, second))
    assert first_ones and others and not first_ones & others
    assert len(mock.loads) == len(second.loads) == 1


async def test_attaching_says_what_a_server_lacks(mock, tmp_path):
    mock.statuses["/v1/load_lora_adapter"] = 404
    for options, advice in [
        ({"rank": 12, "adapters": True}, "--enable-lora --max-lora-rank 16"),
        ({"rank": 600, "adapters": True}, "at most 512"),
        ({"routed_experts": True}, "--enable-return-routed-experts"),
        ({"replica_urls": [mock.url.removesuffix("/v1/")]}, "a server twice"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            await start(tmp_path, base_url=mock.url, **options)


async def test_train_episodes_keep_the_experts_of_each_position_once_and_eval_never_asks(mock, play, tmp_path):
    mock.has_experts = True
    engine = await start(tmp_path, steps=0, base_url=mock.url, routed_experts=True)
    (through := ScriptedEngine([], None)).sample, through.complete = engine.sample, engine.complete
    episode = await play(through, {"user": ["More."]}, mode=TrainEpisode)
    write_episodes(tmp_path / "train.parquet", [episode])
    (stored,) = read_episodes(tmp_path / "train.parquet")
    routed = np.concatenate([np.load(io.BytesIO(base64.b64decode(each.routed_experts))) for each in stored.tokens])
    assert len(stored.calls) == 2 and routed[:, 0, 0].tolist() == list(range(len(stored.ids(1)) - 1))

    mock.completions.clear()
    assert len((await play(through, {"user": ["More."]}, mode=EvalEpisode)).calls) == 2
    assert len(mock.completions) == 2 and "expert" not in json.dumps(mock.completions)

    for sent, complaint in ((None, "no routed experts"), (stored.tokens[0].routed_experts, "for 4 positions")):
        mock.choice = {"routed_experts": sent}
        with pytest.raises(EpisodeError, match=complaint):
            await engine.sample(replace(REQUEST, experts_from=0))
    await engine.close()


async def test_each_replica_is_started_on_its_own_gpus_and_port(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_PORT", "5000")
    (python := tmp_path / "python").write_text(
        '#!/bin/sh\necho "$* $CUDA_VISIBLE_DEVICES $VLLM_ALLOW_RUNTIME_LORA_UPDATING $VLLM_SERVER_DEV_MODE $VLLM_PORT"'
        "\nexec sleep 600"
    )
    python.chmod(0o755)
    gpus = tuple(Gpu(str(index), f"GPU-{index}", 80 << 30, 80 << 30) for index in (3, 1, 0, 2))
    wanted = settings("cuda", rank=12, python=str(python), replicas=2, tensor_parallel=2, routed_experts=True)
    logs, checkpoint = [tmp_path / "vllm.log", tmp_path / "vllm-2.log"], Checkpoint(tmp_path, "bfloat16", "cuda:1")
    starting = asyncio.create_task(vllm.start(wanted, checkpoint, logs[0], print, Placement(gpus, gpus[:1], 8 << 30)))
    while not (starting.done() or all(log.exists() and log.read_text() for log in logs)):
        await asyncio.sleep(0.02)
    first, second = (log.read_text().split() for log in logs)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert [first[-3:], second[-3:]] == [["GPU-3,GPU-1", "1", "0"], ["GPU-0,GPU-2", "1", "0"]]
    assert {word.partition("=")[0] for word in set(first[:-3]) - set(second)} == {"--port"}
    flags = {"--tensor-parallel-size=2", f"--kv-cache-memory-bytes={8 << 30}", "--gpu-memory-utilization=0.1"}
    assert flags | {"--enable-lora", "--max-lora-rank=16", "--enable-return-routed-experts"} < set(first)
    assert "--enforce-eager" not in first


def test_an_eval_starts_its_server_without_experts_or_adapters(tmp_path):
    evaluating = settings("cuda", steps=0, rank=16, routed_experts=True).model_copy(update={"flow": "evaluate"})
    flags = " ".join(vllm_launcher.flags(evaluating, Checkpoint(tmp_path, "bfloat16", "cuda"), Placement()))
    assert "expert" not in flags and "lora" not in flags


def test_a_held_port_can_be_bound_only_as_vllm_binds_it():
    with vllm_launcher.held_port() as port:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
