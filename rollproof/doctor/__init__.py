"""What this machine can run, found by trying each part."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from rollproof.concurrency import together
from rollproof.config import Settings
from rollproof.doctor import machine, sandboxes, servers
from rollproof.doctor.compute import Compute
from rollproof.doctor.finding import Finding, UnusableError
from rollproof.harness.bubblewrap import HOW_TO_GET

SMOKE = "default smoke"
_REINSTALL = "Install rollproof again, in a new virtual environment."
_SERVER = "Check the address and its credentials, or unset {} to use the embedded one."
_PODMAN = (
    "`apt install podman runc`, or use Docker. On a Mac, `podman machine start`. "
    'If crun refuses the cgroups, set `runtime = "runc"` under [engine] in containers.conf.'
)

Trial = Callable[[], Awaitable[Finding]]


def parts(settings: Settings) -> dict[str, tuple[Trial, str]]:
    """Each with the advice for when it is not ok."""
    compute = Compute(settings)
    return {
        "python": (machine.python, _REINSTALL),
        "git": (machine.git, "Install it: `apt install git`, or `xcode-select --install` on a Mac."),
        "cpu": (compute.cpu, _REINSTALL),
        "memory": (machine.memory, "Give this machine or container more."),
        "disk": (machine.disk, "Free some, or set ROLLPROOF_HOME to a folder on another disk."),
        "home": (machine.folders, "Check uv's settings."),
        "model": (functools.partial(machine.model, settings), "With no way to the hub, set model.name to a folder."),
        "gpu": (compute.gpu, "hardware=gpu needs an NVIDIA GPU, its driver and a CUDA build of torch."),
        "vllm": (compute.vllm, "Name your own installation with engine.python, or a server with engine.base_url."),
        "monty": (sandboxes.monty, _REINSTALL),
        "bubblewrap": (sandboxes.bubblewrap, HOW_TO_GET),
        "docker": (sandboxes.docker, "Install Docker and start its engine, or use Podman."),
        "podman": (sandboxes.podman, _PODMAN),
        "prefect": (servers.prefect, _SERVER.format("PREFECT_API_URL")),
        "mlflow": (servers.mlflow, _SERVER.format("MLFLOW_TRACKING_URI")),
    }


async def examine(settings: Settings, seconds: float) -> dict[str, Finding]:
    """`settings` are the default smoke's. All parts are tried side by side, each for at most `seconds`."""
    trials = parts(settings)
    return dict(zip(trials, await together(_try(*trial, seconds) for trial in trials.values()), strict=True))


def features(findings: Mapping[str, Finding], settings: Settings) -> dict[str, list[str]]:
    """For each feature, the parts that it lacks here."""
    flow = ["python", "git", "disk", "home", "monty", "prefect", "mlflow"]
    local = [*flow, "cpu", "memory"]
    needs = {
        SMOKE: [*local, "model", *(["gpu", "vllm"] if settings.hardware.device == "cuda" else [])],
        "audit": flow,
        "API evals": flow,
        "view, compare and export": ["python"],
        "hardware=gpu": [*local, "gpu", "vllm"],
        "harness.repl=cpython": [*flow, "bubblewrap"],
        "env=terminal-bench": [*flow, "docker or podman"],
    }
    return {
        feature: [part for part in needed if all(findings[name].status == "missing" for name in part.split(" or "))]
        for feature, needed in needs.items()
    }


async def _try(trial: Trial, advice: str, seconds: float) -> Finding:
    try:
        async with asyncio.timeout(seconds):
            finding = await trial()
    except TimeoutError:
        return Finding("missing", f"no answer in {seconds:g} s", "If the machine is only busy, raise --timeout.")
    except UnusableError as error:
        finding = Finding("missing", *error.args)
    except (OSError, ImportError) as error:
        finding = Finding("missing", str(error))
    return finding if finding.status == "ok" else replace(finding, advice=finding.advice or advice)
