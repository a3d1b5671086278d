"""Keeps a package's defaults from sending anything to a vendor whom the user did not name."""

import os
import re
import sys
from typing import Any

from envkit import OptionsError
from verifiers_bridge.options import VerifiersOptions


class Fence:
    def __init__(self, options: VerifiersOptions) -> None:
        self._refused = [host.lower() for host in options.refused_hosts]
        self._named = set(re.findall(r"https?://([\w.-]+)", options.model_dump_json(exclude={"solution"}).lower()))
        self._tried: str | None = None

    def erect(self) -> None:
        """For the rest of this process's life."""
        # Through a proxy, a refused name would not be looked up here, and the gateway would not be reached.
        direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1", "localhost"]
        direct += [host for host in self._refused if not any(_within(named, host) for named in self._named)]
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(filter(None, direct))
        sys.addaudithook(self._watch)

    def check(self, host: str) -> None:
        if host not in self._named and any(_within(host, refused) for refused in self._refused):
            self._tried = host
            self.raise_breach()

    def raise_breach(self) -> None:
        """The package may have swallowed the refusal, and scored 0 instead."""
        if self._tried:
            raise OptionsError(
                f"The package would call {self._tried}, which you did not name: often a judge's default. Nothing "
                "was sent. Give it a URL in env.args.options, or take the host out of env.args.refused_hosts."
            )

    def _watch(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.getaddrinfo", "socket.gethostbyname") and (host := arguments[0]):
            self.check((host.decode() if isinstance(host, bytes) else host).lower().rstrip("."))


def _within(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")
