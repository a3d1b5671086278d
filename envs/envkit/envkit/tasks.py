"""Tasks, their ids and their split. All three follow from content, so they survive reordering."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

Split = Literal["train", "eval"]


@dataclass(frozen=True)
class Task:
    data: dict[str, Any]
    """Whatever `Environment.start` needs, as JSON values. The model never sees it. Tables show its `name`."""

    @property
    def id(self) -> str:
        return digest(self.data)[:16]


def split_of(content: object, eval_share: float = 0.1) -> Split:
    """Hold out a share of JSON values for eval, whatever the seed and whatever else is in the data set."""
    return "eval" if int(digest(content)[-8:], 16) < eval_share * 16**8 else "train"


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
