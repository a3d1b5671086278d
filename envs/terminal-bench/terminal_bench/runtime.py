"""Podman or Docker, through its command."""

import asyncio
import contextlib
import os
import resource
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from envkit import OptionsError
from terminal_bench.output import Output

VARIABLES = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"),
    *("CONTAINER_HOST", "CONTAINER_CONNECTION", "REGISTRY_AUTH_FILE", "DBUS_SESSION_BUS_ADDRESS"),
    *("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF"),
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
)
"""What the command needs to find its daemon, storage and settings. None enters a container."""
SECONDS = 600
"""For a step that should take a moment, however loaded the machine."""
_INFO = {
    "podman": "{{.Version.Version}} {{.Host.CPUs}} {{.Host.MemTotal}} "
    "{{.Host.OCIRuntime.Name}} {{.Host.CgroupsVersion}} {{.Host.ServiceIsRemote}}",
    "docker": "{{.ServerVersion}} {{.NCPU}} {{.MemTotal}}",
}
_LOCAL_CRUN_ON_V1 = ["crun", "v1", "false"]
_NOT_FOUND = 127


class SandboxError(Exception):
    """An image, a container or a verifier failed. It costs the episode."""


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str
    cpus: int
    memory_mb: int
    """Of the machine that runs the containers, which need not be this one."""
    runc: bool = False
    """Podman is told to use it in the place of crun."""

    @classmethod
    def find(cls, choice: str) -> Self:
        problems = ""
        for name in _INFO if choice == "auto" else [choice]:
            try:
                command = [name, "info", "--format", _INFO[name]]
                info = subprocess.run(command, capture_output=True, text=True, timeout=120)
            except (OSError, subprocess.TimeoutExpired) as error:
                problems += f"\n  {name}: {error}"
                continue
            if info.returncode == 0 and len(facts := info.stdout.split()) >= 3:
                found = cls(name, facts[0], int(facts[1]), int(facts[2]) >> 20)
                return found._with_usable_cgroups() if facts[3:] == _LOCAL_CRUN_ON_V1 else found
            problems += f"\n  {name}: {info.stderr.strip()[-300:]}"
        raise OptionsError(f"env=terminal-bench needs Podman or Docker. Install or start one.{problems}")

    def _with_usable_cgroups(self) -> Self:
        """crun refuses a machine that has controllers in cgroups of both versions. `podman info` does not show it."""
        if "cgroup" not in (refusal := self._refusal()):
            return self
        if (other := replace(self, runc=True))._refusal():
            raise OptionsError(
                f"Podman's runtime crun refuses this machine's cgroups ({refusal}), and runc is missing or fails too. "
                "Install runc (`apt install runc`, `dnf install runc`), or set env.args.runtime=docker."
            )
        print(f"Podman runs containers with runc, since crun refuses this machine's cgroups ({refusal}).")
        return other

    def _refusal(self) -> str:
        """Empty if a container can be made. On an empty root, all that then fails is finding its program."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            command = [self.name, "run", "--rm", "--network=none", *self.flags, "--rootfs", root, "/nothing"]
            tried = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
        return "" if tried.returncode == _NOT_FOUND else " ".join(tried.stderr.split())[-300:] or "no message"

    @property
    def flags(self) -> list[str]:
        """For `run` and `build`. Podman passes on proxy variables, and as root asks for limits that it may not get."""
        if self.name != "podman":
            return []
        flags = ["--http-proxy=false", *(["--runtime=runc"] if self.runc else [])]
        for name, kind, most in (("nofile", resource.RLIMIT_NOFILE, 2**20), ("nproc", resource.RLIMIT_NPROC, 2**15)):
            hard = resource.getrlimit(kind)[1]
            limit = hard if 0 < hard < most else most
            flags.append(f"--ulimit={name}={limit}:{limit}")
        return flags

    @property
    def remove(self) -> list[str]:
        return ["rm", "--force", "--volumes", *(["--depend"] if self.name == "podman" else [])]

    async def call(self, *arguments: str, data: bytes = b"", seconds: float = SECONDS) -> tuple[int | None, str]:
        """Its exit status, which is None if it took too long, and what it printed."""
        process = await spawn(self.name, *arguments)
        assert process.stdin
        output = Output(process.stdout)
        try:
            process.stdin.write(data)
            process.stdin.close()
            async with asyncio.timeout(seconds):
                await output.until()
                return await process.wait(), output.take()
        except TimeoutError:
            return None, output.take()
        finally:
            await end(process)

    async def check(self, *arguments: str, data: bytes = b"") -> str:
        status, text = await self.call(*arguments, data=data)
        if status != 0:
            raise failure(f"`{self.name} {arguments[0]}` {'hung' if status is None else 'failed'}", text)
        return text


def cache() -> Path:
    folder = Path(os.environ.get("ROLLPROOF_CACHE") or "~/.cache/rollproof").expanduser() / "terminal-bench"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


async def spawn(*command: str, detached: bool = False) -> asyncio.subprocess.Process:
    """A detached process outlives the signal that kills this process's group, so it can clean up afterwards."""
    return await asyncio.create_subprocess_exec(
        *command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=detached,
        cwd=cache(),  # Podman's monitor drops a file named `oom` where it was started
    )


async def end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


def failure(what: str, output: str) -> SandboxError:
    """On one line, since summaries show an error's last."""
    lines = [line.strip() for line in output[-1500:].splitlines() if line.strip()]
    return SandboxError(f"{what}. Its last output, latest first: {' | '.join(reversed(lines)) or 'none'}")
