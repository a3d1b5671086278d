"""Each image is pulled or built once, whichever episodes and runs ask for it."""

import asyncio
import fcntl
import hashlib
import os
import re

from terminal_bench.files import digest_of, paths_in
from terminal_bench.folder import TaskFolder
from terminal_bench.options import TerminalBenchOptions
from terminal_bench.runtime import Runtime, cache, failure, spawn

AT_ONCE = 2
_FROM = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*([\w./:@-]+)(?:\s+AS\s+(\S+))?\s*$", re.IGNORECASE | re.MULTILINE)
# Runs a command until it ends or stdin closes. On SIGTERM, Podman leaves a RUN step running and its container behind.
# On SIGHUP it removes both, but it listens for that only during such a step, hence the repeats.
_GUARD = """
trap '' HUP; log=$1; shift; exec 3<&0 >"$log" 2>&1
"$@" </dev/null 3<&- & job=$!
{ read -r _ <&3; n=0; while [ $((n += 1)) -le 50 ]; do kill -HUP 0; sleep 0.2; done; kill $job; } & watcher=$!
wait $job; status=$?; kill $watcher; exit $status
"""


class Images:
    def __init__(self, runtime: Runtime, options: TerminalBenchOptions) -> None:
        self._runtime, self._options = runtime, options
        self._substitutes = dict(options.images)
        self._by_task: dict[str, asyncio.Task[str]] = {}
        self._room = asyncio.Semaphore(AT_ONCE)

    async def of(self, folder: TaskFolder) -> str:
        """A failure is kept too, so the task's other episodes do not wait for the same one."""
        if folder.name not in self._by_task:
            self._by_task[folder.name] = asyncio.create_task(self._make(folder))
        return await asyncio.shield(self._by_task[folder.name])

    async def _make(self, folder: TaskFolder) -> str:
        sandbox = folder.config.environment
        if sandbox.docker_image and not (self._options.build and folder.dockerfile.is_file()):
            image = await self._source(sandbox.docker_image)
            return await self._once(image, f"Pulling {image}", ["pull", image], sandbox.build_timeout_sec)
        stages = _FROM.findall(dockerfile := folder.dockerfile.read_text(encoding="utf-8-sig", errors="replace"))
        names = {name for name, _ in stages} - {"scratch", *(alias for _, alias in stages)}
        sources = {name: await self._source(name) for name in sorted(names)}
        context = folder.dockerfile.parent.resolve()
        content = await asyncio.to_thread(digest_of, paths_in(context), context)
        bases = [(base, await self._id(base)) for name, base in sources.items() if name in self._substitutes]
        # An ARG can change what is built. A proxy, which the Dockerfile need not name, does not.
        values = [(name, os.environ.get(name)) for name in sorted(self._options.variables) if name in dockerfile]
        image = f"localhost/rollproof-task:{_short(repr((content, bases, *values)))}"
        arguments = ["build", "--force-rm", f"--tag={image}", *self._runtime.flags]
        arguments += [f"--build-arg={name}" for name in self._options.variables]
        arguments += ["--no-cache"] if values else []  # Podman's layers ignore a value that comes from a variable
        arguments += [f"--build-context={name}=docker-image://{base}" for name, base in sources.items() if base != name]
        what = f"Building {folder.name} on {', '.join(sources.values()) or 'its base'}"
        return await self._once(image, what, [*arguments, str(context)], sandbox.build_timeout_sec)

    async def _source(self, name: str) -> str:
        """Tasks are written for Docker, where a name without a registry means Docker's own. Podman would ask."""
        name = self._substitutes.get(name, name)
        has_registry = re.match(r"([^/]*[.:][^/]*|localhost)/", name)
        return name if self._runtime.name == "docker" or has_registry or await self._id(name) else f"docker.io/{name}"

    async def _id(self, image: str) -> str | None:
        status, text = await self._runtime.call("image", "inspect", "--format={{.Id}}", image)
        return text.split()[-1] if status == 0 else None

    async def _once(self, image: str, what: str, arguments: list[str], seconds: float) -> str:
        log = cache() / f"{_short(image)}.log"
        with log.with_suffix(".lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if await self._id(image):
                return image
            async with self._room:
                print(f"{what}: see {log}")
                guard = await spawn("sh", "-c", _GUARD, "sh", str(log), self._runtime.name, *arguments, detached=True)
                assert guard.stdin
                timer = asyncio.get_running_loop().call_later(seconds, guard.stdin.close)
                status, late = await guard.wait(), asyncio.get_running_loop().time() >= timer.when()
                timer.cancel()
            if status:
                how = f"took longer than build_timeout_sec={seconds:g}" if late else "failed"
                raise failure(f"{what} {how}", log.read_text(errors="replace"))
        return image


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
