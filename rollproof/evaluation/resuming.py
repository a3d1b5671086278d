"""What an earlier part of the run left, so that each attempt ends up stored exactly once."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.store.files import read_episodes, read_table, write_episodes


def keep_scored(files: Sequence[Path], planned: Mapping[str, str]) -> set[str]:
    """Drop the stored errors, since they are played again, and return the ids of the rest."""
    scored, with_errors = set(), set()
    for file in files:
        for row in read_table(file).select(["episode_id", "task_id", "error"]).to_pylist():
            name = row["episode_id"]
            if planned.get(name) != row["task_id"] or name in scored:
                raise ConfigError(
                    f"{file} holds {name}, which is not part of this eval, or not for the first time. eval.tasks and "
                    "eval.attempts may grow, but only if the environment keeps its first tasks in their order."
                )
            if row["error"] is None:
                scored.add(name)
            else:
                with_errors.add(file)
    for file in with_errors:
        if kept := [episode for episode in read_episodes(file) if episode.error is None]:
            write_episodes(file, kept)
        else:
            file.unlink()
    return scored
