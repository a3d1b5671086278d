"""Takes secrets out of text, however they are spelled."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

SHORTEST = 8
"""A shorter value turns up in ordinary text by chance, so redacting it would garble tasks and observations."""
_WIDEST_CHARACTER = 32
"""No spelling of one character is longer."""


def without_credentials(text: str) -> str:
    """Of each URL in it. The user name goes too: hosts accept a token in its place."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Redactor:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` are values by name. Each line of a value that has several counts as a secret, too."""
        parts = {
            part: name
            for name, value in secrets.items()
            for part in map(str.strip, (value, *value.splitlines()))
            if len(part) >= SHORTEST
        }
        # The longest first, so that a secret that begins with another leaves no rest.
        ordered = sorted(parts, key=len, reverse=True)
        self._names = [parts[part] for part in ordered]
        self._pattern = re.compile("|".join(f"({''.join(map(_spellings, part))})" for part in ordered) or "(?!)")
        self._reach = _WIDEST_CHARACTER * max(map(len, ordered), default=0)

    def __bool__(self) -> bool:
        return bool(self._names)

    def find(self, value: Any) -> str | None:
        """The name of a secret that this JSON value holds."""
        match = self._pattern.search(json.dumps(value))
        return self._name(match) if match else None

    def has_redacted(self, value: Any) -> bool:
        return any(_placeholder(name) in json.dumps(value) for name in self._names)

    def redact(self, value: Any) -> Any:
        """A JSON value, keys included. A number whose digits are a secret becomes text."""
        if not self._names:
            return value
        if isinstance(value, dict):
            return {self.redact(key): self.redact(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self.redact(part) for part in value]
        if isinstance(value, str) or (isinstance(value, int) and self.find(value)):
            return self._pattern.sub(lambda match: _placeholder(self._name(match)), str(value))
        return value

    def stream(self, chunks: Iterable[bytes]) -> Iterator[str]:
        """Output as it arrives. The end of an unfinished line is held back, since a secret may begin there."""
        held = ""
        for chunk in codecs.iterdecode(chunks, "utf-8", errors="replace"):
            text = self.redact(held + chunk)
            safe = max(text.rfind("\n") + 1, len(text) - self._reach)
            held = text[safe:]
            yield text[:safe]
        yield held

    def _name(self, match: re.Match[str]) -> str:
        assert match.lastindex
        return self._names[match.lastindex - 1]


def _placeholder(name: str) -> str:
    return f"[redacted:{name}]"


def _spellings(character: str) -> str:
    """As it is, URL-encoded, or escaped by JSON or `repr`; each up to twice. Encoders differ in which they escape."""
    if character.isascii() and character.isalnum():
        return character
    raw, units = character.encode(errors="surrogateescape"), character.encode("utf-16-be", "surrogatepass").hex(" ", 2)
    encoded = [
        "".join(f"%(?:25)?{byte:02x}" for byte in raw),
        "".join(rf"\\{{1,4}}x{byte:02x}" for byte in raw),
        "".join(rf"\\{{1,4}}u{unit}" for unit in units.split()),
    ]
    if not (character.isascii() and character.isprintable()):
        encoded.append(rf"\\{{1,4}}{ascii(character)[2:-1]}")
    if character == " ":
        encoded.append(r"\+")
    return rf"(?:(?i:{'|'.join(encoded)})|\\{{0,7}}{re.escape(character)})"
