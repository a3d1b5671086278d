"""Finding GPUs and queueing for them, with a stand-in nvidia-smi and real locks."""

import asyncio
import contextlib
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from flows.launch.compose import detect_hardware
from rollproof import parts
from rollproof.errors import ConfigError, RunError
from rollproof.gpu import devices
from rollproof.gpu.estimate import GIB
from rollproof.gpu.queue import reserve
from rollproof.models import Checkpoint
from tests.gpu.machine import needs, on_gpu, uuid


def names(listed):
    return "".join(gpu.name for gpu in listed)


async def until(said, words):
    while not any(words in line for line in said):
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "chosen, expected",
    [
        *[(None, "012"), ("2,0", "20"), ("2, 1", "21"), ("", ""), ("-1", ""), ("NoDevFiles", ""), ("1,7,0", "1")],
        *[(f"{uuid(2)},0", "20"), (uuid(1)[:8], "1"), ("GPU-", ""), ("1,1", "1"), ("MIG-abc", "MIG-abc")],
    ],
)
def test_cuda_visible_devices_is_honoured(machine, monkeypatch, chosen, expected):
    machine.has(80, 80, 80)
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert names(devices.visible_gpus()) == expected
    assert detect_hardware() == ("gpu" if expected else "cpu")


def test_a_broken_driver_has_no_gpus(machine):
    machine.answers("echo 'NVIDIA-SMI has failed because it could not communicate with the driver'; exit 9")
    assert devices.visible_gpus() == []


def test_a_hung_nvidia_smi_is_given_up_and_not_asked_again(machine, monkeypatch, caplog):
    monkeypatch.setattr(devices, "ANSWER_SECONDS", 1)
    machine.answers(f"echo $$ >> {machine.folder}/asked; exec sleep 600")
    assert (detect_hardware(), detect_hardware()) == ("cpu", "cpu")
    (pid,) = (machine.folder / "asked").read_text().split()
    assert "did not answer" in caplog.text
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(int(pid)).wait(30)


async def test_it_takes_only_gpus_with_the_memory_free(machine):
    machine.has(10, 40, 20, 79)
    async with reserve(needs(), 0, print) as first, reserve(needs(), 0, print) as second:
        assert [(names(each.engine), names(each.trainer)) for each in (first, second)] == [("3", "3"), ("1", "1")]
    for placement in (first, second):
        used = needs().of(needs().roles[0]) - needs().engine["KV cache"] + placement.cache_bytes
        assert needs().engine["KV cache"] < placement.cache_bytes and used < placement.engine[0].free


@pytest.mark.parametrize(
    "overrides, flow, engine, trainer",
    [
        (["engine.own_gpus=true"], "smoke", "1", "0"),
        (["engine.replicas=2", "engine.tensor_parallel=2", "train.ranks=2"], "smoke", "0123", "01"),
        (["engine.base_url=http://127.0.0.1:1", "engine.overwrite_weights=true"], "smoke", "", "0"),
        ([], "evaluate", "0", ""),
    ],
)
async def test_what_goes_where(machine, overrides, flow, engine, trainer):
    machine.has(80, 80, 80, 80)
    async with reserve(needs(*overrides, flow=flow), 0, print) as placement:
        assert (names(placement.engine), names(placement.trainer)) == (engine, trainer)


async def test_a_stated_share_and_a_stated_size_bound_the_cache(machine):
    machine.has(80)
    async with reserve(shared := needs("engine.gpu_memory_share=0.5"), 0, print) as placement:
        assert placement.cache_bytes + shared.engine["weights"] + shared.engine["allowance"] == 40 * GIB
    async with reserve(needs("engine.gpu_memory_gib=32"), 0, print) as placement:
        assert placement.cache_bytes < 4 * GIB


async def test_a_gpu_of_unknown_size_is_taken_and_vllm_sizes_its_own_cache(machine):
    machine.answers(f"echo '{uuid(0)}, [N/A], [N/A]'")
    async with reserve(needs(), 0, print) as placement:
        assert (names(placement.engine), placement.cache_bytes) == ("0", None)


async def test_memory_that_stays_taken_ends_the_wait_and_too_small_a_gpu_is_refused_at_once(machine):
    machine.has(10)
    with pytest.raises(RunError, match=r"engine.gpu_wait_seconds=0.1: GPU 0 has 10.0 GiB free"):
        await reserve(needs(), 0.1, print).__aenter__()
    machine.has(16, total=16)
    with pytest.raises(ConfigError, match=r"does not fit in 16\.0 GiB"):
        await reserve(needs(), 600, print).__aenter__()


async def test_a_run_waits_for_another_process_until_that_is_killed_and_its_memory_is_back(machine):
    machine.has(5)
    code = "from rollproof.gpu.devices import *; held = try_lock(visible_gpus()[0]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        async with contextlib.AsyncExitStack() as stack:
            waiting = asyncio.create_task(stack.enter_async_context(reserve(needs(), 600, (said := []).append)))
            await until(said, "another run has GPU 0")
            other.kill()
            await until(said, "GPU 0 has 5.0 GiB free")
            machine.has(80)
            assert names((await waiting).trainer) == "0"


async def test_the_wait_for_a_run_has_no_limit_holds_nothing_and_can_be_cancelled(machine):
    machine.has(80, 80)
    async with reserve(needs(), 0, print):
        waiting = asyncio.create_task(reserve(needs("train.ranks=2"), 0, (said := []).append).__aenter__())
        await until(said, "waiting for 2 x GPU")
        async with reserve(needs(), 0, print) as other:
            assert names(other.trainer) == "1"
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
    async with reserve(needs("train.ranks=2"), 0, print) as both:
        assert names(both.trainer) == "01"


async def test_runs_in_one_process_find_their_gpus_in_torchs_own_order(machine, monkeypatch, tmp_path):
    order, current, pins = [2, 0, 1], [], {}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(order))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda at: SimpleNamespace(uuid=uuid(order[at])[4:]))
    monkeypatch.setattr(torch.cuda, "set_device", current.append)

    async def device_of_a_run(*free):
        machine.has(*free)
        async with contextlib.AsyncExitStack() as resources:
            progress = SimpleNamespace(say=print)
            run = SimpleNamespace(settings=on_gpu(), resources=resources, progress=progress, pin=pins.__setitem__)
            return (await parts.take_gpus(run, Checkpoint(tmp_path, "bfloat16", "cuda")))[0].device

    assert [await device_of_a_run(1, 1, 80), await device_of_a_run(1, 80, 1)] == ["cuda:0", "cuda:2"]
    assert current == [0, 2]
    assert pins == {"gpus": {"trainer": "Card 1", "engine": "Card 1"}}
    with pytest.raises(ConfigError, match="CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        await device_of_a_run(1, 1, 1, 80)
