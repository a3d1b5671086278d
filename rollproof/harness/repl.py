"""What the rlm harness's two REPLs share: how a block's outcome is worded, and what may pass to a function."""

import ast
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

OUTPUT_BYTES = 2**20
ARGUMENT_CHARS = 2**20
ARGUMENTS_TOO_LONG = f"Error: a call's arguments are over {ARGUMENT_CHARS} characters."
NOT_JSON = "Arguments must be JSON values"

Function = Callable[..., Awaitable[Any]]


class RaiseInSandboxError(Exception):
    """A function's way to raise a `ValueError` in the model's code."""


class StopCodeError(Exception):
    """A function's way to end the model's code where it stands. The message is added to the output."""


class LimitError(Exception):
    """A limit stopped the interpreter. That can happen anywhere, so its state cannot be trusted."""


@dataclass(frozen=True)
class Outcome:
    output: str
    failed: bool = False
    refused: bool = False
    """It failed for want of something that CPython has."""


@dataclass(frozen=True)
class Scope:
    """What the code finds in a new REPL."""

    functions: Mapping[str, Function]
    variables: Mapping[str, Any]
    seed: str
    """For the `random` module."""


class Repl(ABC):
    """Its interpreter starts with the first block, and again with the first after `aclose`."""

    async def run(self, code: str) -> Outcome:
        """What the code printed, then its last expression or its error."""
        try:
            error = await self._execute(_showing_last_expression(code))
        except StopCodeError as stop:
            await self.aclose()
            return Outcome(f"{self._printed()}{stop}")
        except LimitError as limit:
            await self.aclose()
            return Outcome(f"{self._printed()}{limit}\nThe REPL was restarted, and its variables are gone.", True)
        if error is None:
            return Outcome(self._printed().removesuffix("\n"))
        return Outcome(f"{self._printed()}{error}", failed=True, refused=self._is_refusal(error, code))

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def _execute(self, code: str) -> str | None:
        """The error that the code raised, as `Type: message`."""

    @abstractmethod
    def _printed(self) -> str:
        """The last block's output."""

    def _is_refusal(self, error: str, code: str) -> bool:
        return False


async def call(function: Function, arguments: Any, named: Any) -> Any:
    """The arguments are encoded piece by piece, since a small value in the sandbox can unfold into an enormous one."""
    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(allow_nan=False).iterencode([arguments, named]):
            pieces.append(piece)
            if (size := size + len(piece)) > ARGUMENT_CHARS:
                raise LimitError(ARGUMENTS_TOO_LONG)
        arguments, named = from_json("".join(pieces))  # which also limits the nesting
    except (TypeError, ValueError, RecursionError) as error:
        raise RaiseInSandboxError(f"{NOT_JSON}: {error}") from None
    return await function(*arguments, **named)


def _showing_last_expression(code: str) -> str:
    """Print it inside the sandbox, where the limits hold. The code is parsed here, never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return f"{code}\nNone"  # the sandbox words the error
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return code
    lines = code.encode().splitlines()
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + b"_ = " + line[last.col_offset :]
    return b"\n".join([*lines, b"if _ is not None: print(_)"]).decode()
