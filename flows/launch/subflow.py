"""A smoke, an eval, an audit or a replay, as a subflow of a sweep or a bisection."""

import asyncio
import gc
import importlib
from collections.abc import Mapping

from flows.launch.status import status_of
from rollproof.config import Settings
from rollproof.paths import home
from rollproof.plan import preflight
from rollproof.run_folder import new_name
from rollproof.store.stored_run import StoredRun
from rollproof.subruns import changed
from rollproof.sweep.tracking import nest


async def play(settings: Settings, tags: Mapping[str, str] = {}) -> StoredRun:
    """Raises whatever broke the run. `tags` are for MLflow."""
    folder = home() / "runs" / new_name()
    settings = changed(settings, {"run.dir": str(folder)})
    await asyncio.to_thread(preflight, settings)
    flow = getattr(importlib.import_module(f"flows.{settings.flow}"), settings.flow)
    try:
        await status_of(flow, settings)
    finally:
        if tags:
            nest(folder, tags)
        gc.collect()  # the next run needs this one's memory
    return StoredRun(folder)
