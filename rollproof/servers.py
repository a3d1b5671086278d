"""Child servers on loopback that never outlive the run."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollproof import lifeline
from rollproof.errors import RunError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, name: str, command: Sequence[str], variables: Mapping[str, str], log: Path) -> None:
        self.name, self.log = name, log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._process = lifeline.start(command, variables, output)

    def log_tail(self, lines: int) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def ensure_alive(self) -> None:
        if self._process.poll() is not None:
            raise RunError(f"{self.name} exited. The end of {self.log}:\n{self.log_tail(30)}")

    def stop(self) -> None:
        """Block until the server and its children are gone."""
        self._process.communicate()
