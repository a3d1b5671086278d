"""What a run was before it resumed. The new part must be of the same things, or leave the folder as it found it."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rollproof.errors import ConfigError
from rollproof.keys import flatten
from rollproof.report.tracking.record import Record
from rollproof.store.files import write_atomically

CONCLUSIONS = ("summary.json", "junit.xml", "report.html", "logs/error.log")
_WHEREABOUTS = ("repository", "packages", "skipped.", "unsupported")


class EarlierPart:
    def __init__(self, folder: Path) -> None:
        self._folder, self._episodes = folder, _episode_files(folder)
        names = ("config.yaml", Record.FILE, "summary.json", "junit.xml")
        self._files = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
        self.pins: dict[str, Any] = (
            yaml.safe_load(self._files["config.yaml"])["pins"] if "config.yaml" in self._files else {}
        )
        self.record = Record.read(folder)

    def ensure_same(self, name: str, facts: Mapping[str, Any]) -> None:
        if name not in ("env", "model") or name not in self.pins:
            return
        before, now = dict(flatten(self.pins[name])), dict(flatten(facts))
        ignored = (*_WHEREABOUTS, *(["commit", "based_on"] if "content_hash" in now else []))
        for key in before | now:
            if before.get(key) == now.get(key) or key.startswith(ignored):
                continue
            if self._episodes:
                raise ConfigError(
                    f"run.dir={self._folder} cannot be resumed: pins.{name}.{key} was {before.get(key)}, and is now "
                    f"{now.get(key)}. Go back to it (with env.rev or model.revision, say), or name a new folder."
                )
            if name == "env" and (audit := self._folder / "episodes" / "audit").exists():
                shutil.rmtree(audit)  # it speaks of another environment, and an eval would take its word

    def restore(self) -> bool:
        """Undo a resume that was refused before it played anything."""
        if not self._episodes or self._episodes != _episode_files(self._folder):
            return False
        for name, content in self._files.items():
            write_atomically(self._folder / name, content)
        return True


def _episode_files(folder: Path) -> dict[Path, int]:
    files = (file for file in folder.glob("episodes/*/*.parquet") if file.parent.name != "audit")
    return {file: file.stat().st_mtime_ns for file in files}
