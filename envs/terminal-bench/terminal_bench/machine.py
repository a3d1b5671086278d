"""What the episodes of one process share, and how each gets its container."""

import asyncio
import contextlib
import shlex
import time
from collections.abc import AsyncIterator

from terminal_bench import limits
from terminal_bench.catalogue import matches
from terminal_bench.config import Healthcheck, NetworkMode
from terminal_bench.container import Container
from terminal_bench.files import archive
from terminal_bench.folder import TaskFolder
from terminal_bench.images import Images
from terminal_bench.options import TerminalBenchOptions
from terminal_bench.owners import Owner
from terminal_bench.runtime import Runtime, SandboxError, failure
from terminal_bench.slots import Slots
from terminal_bench.variables import exports, literal

_SET_UP = "set -e; mkdir -p /logs {workdir}; cd {workdir}; mkdir -p -m 777 /logs/{{agent,artifacts,verifier}}; set +e"
# The verifier's copy shares the image's volumes with the agent's processes, so the reward must not lie in one.
_VOLUMES = """
while read -r _ at _; do
  case $at in /logs | /logs/verifier | /logs/verifier/* | /tests | /tests/*) printf '%s ' "$at"; esac
done </proc/mounts
echo
"""


class Machine:
    def __init__(self, options: TerminalBenchOptions) -> None:
        self.options, self.runtime = options, Runtime.find(options.runtime)
        self.slots = Slots(self.runtime, options.containers)
        self._images, self._owner = Images(self.runtime, options), Owner(self.runtime)

    @contextlib.asynccontextmanager
    async def start(self, folder: TaskFolder) -> AsyncIterator[tuple[Container, str]]:
        """The agent's container, and its working directory."""
        config, sandbox = folder.config, folder.config.environment
        if self.options.enforce_limits and sandbox.memory_mb > self.runtime.memory_mb:
            raise SandboxError(f"It needs {sandbox.memory_mb} MB, and the machine has {self.runtime.memory_mb} MB.")
        image = await self._images.of(folder)
        flags = self._flags(folder, config.network(config.agent))
        async with self.slots.hold(sandbox), Container.open(self.runtime, image, self._owner.label, flags) as container:
            script = _SET_UP.format(workdir=shlex.quote(sandbox.workdir or ".")) + _VOLUMES + limits.READ + "pwd"
            volumes, *read, workdir = (await container.check(script, workdir=None)).splitlines()[-5:]
            if volumes and not matches(folder.name, self.options.unisolated):
                raise SandboxError(
                    f"Its image has a volume at {volumes.strip()}, through which a process that the agent leaves could "
                    f"write the reward. Remove that VOLUME, or accept this with env.args.unisolated={folder.name}."
                )
            if self.options.enforce_limits:
                self._limits(folder).confirm(read)
            if folder.dockerfile.parent.is_dir() and not folder.dockerfile.exists():
                files = await asyncio.to_thread(archive, folder.dockerfile.parent, scripts=False)
                await container.upload(files, workdir)
            if sandbox.healthcheck:
                await _until_healthy(container, sandbox.healthcheck, self.prelude(folder, workdir))
            yield container, workdir

    def copy(self, container: Container, folder: TaskFolder) -> contextlib.AbstractAsyncContextManager[Container]:
        """For the verifier: the agent's files and, if the task allows, its network, but none of its processes."""
        config = folder.config
        if (network := config.network(config.verifier)) == config.network(config.agent):
            flags = [*self._flags(folder, "public"), f"--network=container:{container.name}"]
        else:
            flags = self._flags(folder, network)
        return Container.open(self.runtime, container, self._owner.label, flags)

    def prelude(self, folder: TaskFolder, workdir: str) -> str:
        return f"cd {shlex.quote(workdir)} 2>/dev/null\n{exports(folder.config.environment.env, self.options)}"

    def _limits(self, folder: TaskFolder) -> limits.Limits:
        sandbox = folder.config.environment
        return limits.Limits(min(sandbox.cpus, self.runtime.cpus), sandbox.memory_mb, self.options.processes)

    def _flags(self, folder: TaskFolder, network: NetworkMode) -> list[str]:
        flags = self._limits(folder).flags if self.options.enforce_limits else []
        flags += [f"--env={key}={value}" for key, value in literal(folder.config.environment.env).items()]
        flags += [f"--env={name}" for name in self.options.variables]
        return flags if network == "public" else [*flags, "--network=none"]


async def _until_healthy(container: Container, check: Healthcheck, prelude: str) -> None:
    starting, failures = time.monotonic() + check.start_period_sec, 0
    while (result := await container.run(prelude + check.command, None, check.timeout_sec))[0] != 0:
        early = time.monotonic() < starting
        if not early and (failures := failures + 1) >= check.retries:
            raise failure(f"The task's healthcheck failed {failures} times", result[1])
        await asyncio.sleep(check.start_interval_sec if early else check.interval_sec)
