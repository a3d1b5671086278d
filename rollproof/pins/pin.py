"""The exact identity of a package."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Pin:
    kind: Literal["submodule", "folder", "requirement"]
    commit: str = ""
    repository: str = field(default="", repr=False)
    """As git needs it, so with any credentials. Show it through `describe`."""
    subdirectory: str = ""
    content_hash: str = ""
    requirement: str = ""
    folder: Path | None = None
    """Where the files are on this machine: the package's folder, or the submodule's root if it is initialised."""
    with_envkit: bool = True
    """Install the shipped envkit beside it, as every environment needs."""

    def describe(self) -> dict[str, str]:
        facts = {
            "kind": self.kind,
            "commit": self.commit,
            "repository": without_credentials(self.repository),
            "subdirectory": self.subdirectory,
            "content_hash": self.content_hash,
            "requirement": self.requirement,
        }
        return {name: value for name, value in facts.items() if value}


def without_credentials(text: str) -> str:
    """Drop the user name too: hosts accept a token in its place."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
