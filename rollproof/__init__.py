"""rollproof's library. `load_run` is its public API."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollproof.store.stored_run import StoredRun


def load_run(run: str | Path) -> "StoredRun":
    """Open a run by its folder, by its name under `ROLLPROOF_HOME/runs`, or as `latest`."""
    from rollproof.run_folder import find_run
    from rollproof.store.stored_run import StoredRun  # pandas and pyarrow load only when a run is read

    return StoredRun(find_run(run))
