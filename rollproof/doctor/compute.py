"""The CPU and GPU as torch sees them, and vLLM."""

import asyncio
import functools
import json
from typing import Any

from rollproof import pins
from rollproof.config import Settings
from rollproof.doctor.finding import Finding, UnusableError, output_of, python_says
from rollproof.engine import vllm_launcher

_TORCH = """
import json, torch
from rollproof.hub import computes_in_bf16

seen = {"version": torch.__version__, "threads": torch.get_num_threads(), "bf16": computes_in_bf16("cpu"), "gpus": []}
try:
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        seen["gpus"].append(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)")
    if seen["gpus"]:
        torch.ones(2, device="cuda").sum().item()
except RuntimeError as error:
    seen["failure"] = str(error).splitlines()[0]
print(json.dumps(seen))
"""


class Compute:
    """`settings` are the default smoke's, so their hardware is what the driver reports."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @functools.cached_property
    def _torch(self) -> asyncio.Task[str]:
        return asyncio.create_task(python_says(_TORCH))

    async def _seen(self) -> Any:
        # Shielded, or the first part to run out of time would cancel the other.
        return json.loads((await asyncio.shield(self._torch)).splitlines()[-1])

    async def cpu(self) -> Finding:
        seen = await self._seen()
        precision = "computes in bf16" if seen["bf16"] else "no bf16, so models run in float32"
        return Finding("ok", f"torch {seen['version']}, threads: {seen['threads']}, {precision}")

    async def gpu(self) -> Finding:
        seen = await self._seen()
        if "failure" in seen:
            raise UnusableError(f"torch {seen['version']} cannot use it: {seen['failure']}")
        if seen["gpus"]:
            return Finding("ok", ", ".join(seen["gpus"]))
        if self._settings.hardware.device == "cuda":
            advice = "Install a CUDA build of torch that fits the driver, or run with hardware=cpu."
            return Finding("missing", f"nvidia-smi lists a GPU, but torch {seen['version']} sees none", advice)
        raise UnusableError("none is visible")

    async def vllm(self) -> Finding:
        pin = vllm_launcher.pin(self._settings.engine)
        if installation := pins.installed(pin):
            version = await output_of(str(installation.python), "-I", "-c", "import vllm; print(vllm.__version__)")
            return Finding("ok", f"{version.splitlines()[-1]} imports")
        if self._settings.hardware.device == "cuda":
            advice = "The first run with engine=vllm installs it, which takes several GB."
            return Finding("warning", f"{pin.requirement} is not installed yet", advice)
        raise UnusableError(f"{pin.requirement} is a CUDA build, and is not installed")
