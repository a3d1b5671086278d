"""The solution's folder as commands for the shell tool. Nothing of it is in a container until they are played."""

import base64
import shlex
from collections.abc import Iterator
from pathlib import Path

from terminal_bench.files import paths_in, runnable
from terminal_bench.runtime import SandboxError

COMMAND_BYTES = 2**18
MOST_BYTES = 32 * 2**20


def solution_commands(folder: Path) -> list[str] | None:
    if not (folder / "solve.sh").is_file():
        return None
    if sum(path.stat().st_size for path in paths_in(folder)) > MOST_BYTES:
        raise SandboxError(f"solution/ holds more than {MOST_BYTES >> 20} MiB. Move its data into environment/.")
    commands = ["mkdir -p /solution\n"]
    for piece in (*_pieces(folder), "DEBIAN_FRONTEND=noninteractive /solution/solve.sh"):
        if len(commands[-1]) > COMMAND_BYTES:
            commands.append("")
        commands[-1] += piece
    return commands


def _pieces(folder: Path) -> Iterator[str]:
    for path in paths_in(folder):
        target = shlex.quote(f"/solution/{path.relative_to(folder).as_posix()}")
        if path.is_dir():
            yield f"mkdir -p {target}\n"
            continue
        content, executable = runnable(path)
        if text := _plain_text(content):
            yield f"cat > {target} <<'END_OF_FILE'\n{text}END_OF_FILE\n"
        else:
            for start in range(0, len(content) or 1, COMMAND_BYTES):
                encoded = base64.b64encode(content[start : start + COMMAND_BYTES]).decode()
                yield f"base64 -d {'>>' if start else '>'} {target} <<< '{encoded}'\n"
        if executable:
            yield f"chmod +x {target}\n"


def _plain_text(content: bytes) -> str | None:
    """What a here-document carries unchanged."""
    text = content.decode(errors="replace")
    plain = text.replace("\n", "").replace("\t", "").isprintable() and text.encode() == content
    return text if plain and text.endswith("\n") and "END_OF_FILE" not in text and len(text) <= COMMAND_BYTES else None
