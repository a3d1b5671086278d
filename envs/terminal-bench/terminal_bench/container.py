"""A container that lives only as long as a pipe from this process stays open."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from terminal_bench.output import Output
from terminal_bench.runtime import SECONDS, Runtime, SandboxError, failure, spawn

ROOT = "0"
# The first process ends with its stdin, and reaps orphans meanwhile.
_KEEPER = "echo {mark}; exec &>/dev/null; while read -rn 99; do :; done"
# Root in the container can hold that stdin open, so a guard outside also removes it, until `run` has returned.
_GUARD = """
{{ cat >/dev/null; while {remove} >/dev/null 2>&1; sleep 0.1; echo; do :; done; }} | {{ {run}; echo {mark} failed; }}
"""
# Output goes to a variable: once this process has died, a write to its pipe would end the commit halfway.
_COPY = 'if said=$({commit} 2>&1); then {run}; said=$({remove} 2>&1); else echo "$said"; fi'
# Scripts come by stdin, where no process list shows them or the secrets in them.
_READ_SCRIPT = 'IFS= read -rd "" script; eval "$script"'


@dataclass(frozen=True)
class Container:
    runtime: Runtime
    name: str

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, runtime: Runtime, source: str | Container, label: str, flags: list[str]) -> AsyncIterator[Self]:
        """From an image, whose ENTRYPOINT runs, or from the files of another container as they are now."""
        name, mark = f"rollproof-{secrets.token_hex(8)}", secrets.token_hex(8)
        run = [runtime.name, "run", "--rm", "--interactive", "--pull=never", "--log-driver=none", "--stop-signal=KILL"]
        run += [f"--name={name}", f"--label={label}", *runtime.flags, *flags]
        keeper = ["-c", _KEEPER.format(mark=mark)]
        if isinstance(source, str):
            script = shlex.join([*run, source, "bash", *keeper])
        else:
            image = f"localhost/{name}"
            commit = shlex.join([runtime.name, "commit", "--pause", f"--change=LABEL {label}", source.name, image])
            copy = shlex.join([*run, f"--volumes-from={source.name}", "--entrypoint=bash", image, *keeper])
            script = _COPY.format(commit=commit, run=copy, remove=f"{runtime.name} rmi --force {image}")
        remove = shlex.join([runtime.name, *runtime.remove, name])
        guard = await spawn("sh", "-c", _GUARD.format(remove=remove, run=script, mark=mark), detached=True)
        assert guard.stdin
        try:
            container = cls(runtime, name)
            await container._until_started(Output(guard.stdout), mark)
            yield container
        finally:
            guard.stdin.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(guard.wait(), SECONDS)

    async def _until_started(self, output: Output, mark: str) -> None:
        for _ in range(SECONDS // 10):
            with contextlib.suppress(TimeoutError):
                started = await asyncio.wait_for(output.until(mark.encode()), 10)
                said, failed, _ = output.take().partition(f"{mark} failed")
                if failed or not started:
                    raise failure("The container did not start", said)
                return
            # An ENTRYPOINT need not run the command that it is given.
            if (await self.runtime.call("inspect", "--format={{.State.Running}}", self.name))[1].strip() == "true":
                return
        raise SandboxError(f"The container did not start within {SECONDS} s.")

    def bash(self, user: str | None, workdir: str | None = "/") -> list[str]:
        """The runtime's arguments for a bash that reads its script, up to a NUL, from stdin."""
        flags = [f"--{key}={value}" for key, value in (("user", user), ("workdir", workdir)) if value]
        return ["exec", "--interactive", *flags, self.name, "bash", "-c", _READ_SCRIPT]

    async def run(self, script: str, user: str | None, seconds: float = SECONDS) -> tuple[int | None, str]:
        return await self.runtime.call(*self.bash(user), data=f"{script}\0".encode(), seconds=seconds)

    async def check(self, script: str, workdir: str | None = "/") -> str:
        """As root."""
        return await self.runtime.check(*self.bash(ROOT, workdir), data=f"{script}\0".encode())

    async def upload(self, archive: bytes, folder: str) -> None:
        await self.runtime.check("cp", "-", f"{self.name}:{folder}", data=archive)
