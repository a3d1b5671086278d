"""A trainer whose model is sharded over other processes, which torchrun starts and which never outlive the run."""

import contextlib
import functools
import os
import pickle
import re
import select
import shlex
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from io import BufferedRWPair
from pathlib import Path
from typing import Any

from rollproof.config import Settings
from rollproof.errors import RunError
from rollproof.servers import Server
from rollproof.train.rank import MEETING, tokens_in
from rollproof.train.trainer import Trainer

JOIN_SECONDS = 600
LEAVE_SECONDS = 5
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class Ranks:
    """It answers each public method of `Trainer`, and blocks as that does."""

    def __init__(self, settings: Settings, devices: Sequence[int | str] | None, log: Path) -> None:
        """`devices` are values for `CUDA_VISIBLE_DEVICES`, one for each rank."""
        self._private = tempfile.TemporaryDirectory(prefix="rollproof-")  # only this user can reach the socket in it
        address = f"{self._private.name}/ranks"
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        self._stream: BufferedRWPair | None = None
        self._idle = False
        variables = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // settings.train.ranks))} | dict(os.environ)
        if devices:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, devices))
        meeting = _over_network(settings, 0)
        if settings.train.nodes == 1:
            # They meet in files: torch's store listens on every interface, even if it is given a loopback address.
            meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
            meeting.append(f"--rdzv-endpoint={self._private.name}/agent")
            variables |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", MEETING: f"file://{self._private.name}/store"}
            variables |= {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
        log.unlink(missing_ok=True)  # or an earlier sitting's failure would be taken for this one's
        self._server = Server(
            "The trainer", [sys.executable, "-P", *_torchrun(settings, meeting), address], variables, log
        )

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or not callable(getattr(Trainer, method, None)):
            raise AttributeError(method)
        return functools.partial(self.call, method)

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """The first call loads the model."""
        stream, self._idle = self._stream or self._connect(), False
        try:
            pickle.dump((method, arguments, options), stream)
            stream.flush()
            result, items, logprobs = pickle.load(stream)
            result = dict(pickle.load(stream) for _ in range(items)) if items else result
        except OSError, EOFError, pickle.UnpicklingError:
            raise self._failure() from None
        for tokens, recorded in zip(tokens_in(arguments), logprobs, strict=True):
            tokens.trainer_logprobs = recorded
        self._idle = True
        return result

    def close(self) -> None:
        if self._stream and self._idle:
            with contextlib.suppress(OSError):  # so that the other nodes' ranks end well too
                pickle.dump(None, self._stream)
                self._stream.flush()
                self._wait_for_exit()
        self._server.stop()
        with contextlib.suppress(OSError):
            if self._stream:
                self._stream.close()
        self._listener.close()
        self._private.cleanup()

    def _connect(self) -> BufferedRWPair:
        deadline = time.monotonic() + JOIN_SECONDS
        while not select.select([self._listener], [], [], 0.2)[0]:
            if self._exited():
                raise self._failure()
            if time.monotonic() > deadline:
                raise RunError(f"The trainer's ranks did not all join in {JOIN_SECONDS} s. See {self._server.log}.")
        with self._listener.accept()[0] as connection:
            self._stream = connection.makefile("rwb")
        return self._stream

    def _failure(self) -> RunError:
        self._wait_for_exit()
        log = self._server.log.read_text(errors="replace")
        # The first to go is the cause: the others then fail for lack of it, or torchrun ends them.
        killed = re.search(r"Signal \d+ \((SIGKILL|SIGSEGV|SIGBUS)\)", log)
        failed = re.search(r"rank \d+ failed: .*", log)
        cause = f"one was ended by {killed[1]}" if killed else failed[0] if failed else self._server.log_tail(10)
        return RunError(f"The trainer lost a rank: {cause}\nSee {self._server.log}.")

    def _wait_for_exit(self) -> None:
        deadline = time.monotonic() + LEAVE_SECONDS
        while not self._exited() and time.monotonic() < deadline:
            time.sleep(0.05)

    def _exited(self) -> bool:
        try:
            self._server.ensure_alive()
        except RunError:
            return True
        return False


def join_command(settings: Settings, node: int) -> str:
    return shlex.join(["python", *_torchrun(settings, _over_network(settings, node))])


def _over_network(settings: Settings, node: int) -> list[str]:
    host, _, port = (settings.train.rendezvous or "").rpartition(":")
    return [f"--node-rank={node}", f"--master-addr={host}", f"--master-port={port}"]


def _torchrun(settings: Settings, meeting: list[str]) -> list[str]:
    sizes = [f"--nnodes={settings.train.nodes}", f"--nproc-per-node={settings.train.ranks}"]
    return ["-m", "torch.distributed.run", *sizes, *meeting, "-m", "rollproof.train.rank", settings.hardware.device]
