"""The exact identity of a package."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rollproof.pins.manifest import Lock, Manifest
from rollproof.pins.repository import Revision
from rollproof.redaction import without_credentials


@dataclass(frozen=True)
class Pin:
    kind: Literal["submodule", "folder", "requirement"]
    subdirectory: str = ""
    content_hash: str = ""
    """Of a folder's files, or of a submodule's uncommitted changes."""
    requirement: str = ""
    worktree: bool = False
    """The files as they are, which may be in no commit."""
    dependencies: tuple[Pin, ...] = ()
    """Every other local package that is installed with it, the indirect ones too."""
    also_install: tuple[str, ...] = ()
    """Exact versions from the index."""
    python: str = ""
    """The versions that it may run on, if not on rollproof's own."""
    extras: frozenset[str] = frozenset()
    """What other packages ask of this one."""
    with_envkit: bool = True
    """Install the shipped envkit beside it, as every environment needs."""
    folder: Path | None = None
    """Where the package is in the work tree, or would be."""
    revision: Revision | None = None
    """Where its files come from, if not from `folder`."""
    manifest: Manifest | None = field(default=None, repr=False, compare=False)

    @property
    def commit(self) -> str:
        return self.revision.commit if self.revision else ""

    @property
    def name(self) -> str:
        return self.manifest.name if self.manifest else self.requirement

    @property
    def lock(self) -> Lock | None:
        return self.manifest.lock if self.manifest else None

    def identity(self) -> list[str]:
        """What decides the installation. A folder's commit does not: its content does."""
        source = [self.commit, self.subdirectory] if self.kind == "submodule" else ["", ""]
        return [*source, self.content_hash, self.requirement, *self._around().values()]

    def describe(self) -> dict[str, str]:
        facts = {
            "kind": self.kind,
            "based_on" if self.worktree else "commit": self.commit,
            "repository": without_credentials(self.revision.repository.url) if self.revision else "",
            "subdirectory": self.subdirectory,
            "content_hash": self.content_hash,
            "requirement": self.requirement,
            "worktree": "true" if self.worktree else "",
            **self._around(),
            **{f"depends_on.{pin.name}": pin.content_hash or pin.commit for pin in self.dependencies},
        }
        return {name: value for name, value in facts.items() if value}

    def _around(self) -> dict[str, str]:
        """What else steers its install, which may be outside its folder."""
        facts = {"workspace_hash": _hash(self.manifest.workspace)} if self.manifest and self.manifest.workspace else {}
        facts |= {"also_install": " ".join(self.also_install)} if self.also_install else {}
        facts |= {"python": self.python} if self.python else {}
        return facts | ({"lock": self.lock.name, "lock_hash": _hash(self.lock.text)} if self.lock else {})


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
