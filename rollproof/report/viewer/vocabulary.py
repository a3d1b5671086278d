"""What each token id stands for, from the run's tokenizer."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from tokenizers import Tokenizer

from rollproof.paths import expand
from rollproof.store.stored_run import StoredRun

_FILE = "tokenizer.json"
# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(0x100 + at): byte for at, byte in enumerate(_OTHERS)}


class Spelling:
    def __init__(self, text: str) -> None:
        self._tokenizer = Tokenizer.from_str(text)
        self._decoder = json.dumps(json.loads(text)["decoder"], ensure_ascii=False)
        self.added = {index: token.content for index, token in self._tokenizer.get_added_tokens_decoder().items()}

    def of(self, index: int) -> str | list[int] | None:
        """Its text, or its bytes if they are not whole characters. None for an id outside the vocabulary."""
        token: str | None = self._tokenizer.id_to_token(index) if index >= 0 else None
        if token is None or index in self.added:
            return token
        if '"ByteLevel"' in self._decoder and set(token) <= _BYTE_OF.keys():
            raw = bytes(_BYTE_OF[character] for character in token)
        elif '"ByteFallback"' in self._decoder and re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            raw = bytes.fromhex(token[3:5])
        else:
            return token.replace("▁", " ") if "▁" in self._decoder else token
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return list(raw)


class Vocabulary:
    def __init__(self, run: StoredRun) -> None:
        self._run = run

    def describe(self, ids: Iterable[int]) -> dict[str, Any]:
        """The pieces of these ids and which of them are special, or under `problem` why there are none."""
        if isinstance(spelling := self._spelling, str):
            return {"pieces": {}, "special": [], "problem": spelling}
        pieces = {index: spelling.of(index) for index in ids}
        special = [index for index in pieces if spelling.added.get(index, "").strip()]
        return {"pieces": pieces, "special": special, "problem": None}

    @cached_property
    def _spelling(self) -> Spelling | str:
        name = self._run.config["model"]["name"]
        file = self._find(name)
        if file is None:
            return f"the run's folder has no {_FILE}, and {name} is neither a folder with one nor in the hub's cache"
        try:
            return Spelling(file.read_text(encoding="utf-8-sig"))
        except Exception as error:  # tokenizers has no type of its own
            return f"{file} cannot be read ({error})"

    def _find(self, name: str) -> Path | None:
        for folder in (self._run.folder, expand(name)):
            if (folder / _FILE).is_file():
                return folder / _FILE
        revision = self._run.config.get("pins", {}).get("model", {}).get("revision")
        try:
            cached = try_to_load_from_cache(name, _FILE, revision=revision)
        except HFValidationError:
            return None
        return Path(cached) if isinstance(cached, str) else None
