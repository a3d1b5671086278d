"""Exit statuses."""

import errno
import shutil
import traceback
from collections.abc import Callable
from typing import Any

from rollproof.errors import ConfigError, RunError
from rollproof.paths import home
from rollproof.report.terminal import say

BAD_CONFIG, BROKE = 2, 4
STATUS = {"pass": 0, "fail": 1, "inconclusive": 3, "found": 0, "broke": BROKE}
"""By the name of the flow's last state. A bisection may end as `found`, and it or a sweep as `broke`."""
WORST_FIRST = (BROKE, BAD_CONFIG, STATUS["fail"], STATUS["inconclusive"], STATUS["pass"])
_NO_ROOM = 2**20


async def status_of(flow: Any, settings: object) -> int:
    state = await flow(settings, return_state=True)
    if state.name.lower() not in STATUS:
        await state.aresult()  # raises what broke the run
    return STATUS[state.name.lower()]


def guarded(action: Callable[[], int], headline: str, also: tuple[type[BaseException], ...] = ()) -> int:
    """Python's own status for an exception is 1, which would read as a verdict."""
    broken: tuple[type[BaseException], ...] = (Exception, *also)
    try:
        return action()
    except ConfigError as error:
        say(f"Bad configuration: {error}")
        return BAD_CONFIG
    except broken as error:
        say(f"{headline}\n{_explain(error)}")
        return BROKE


def _explain(error: BaseException) -> str:
    """On a full disk, the error is often only that of a database or a server which could not write."""
    advice = "Free some space, then go on with run.resume=true and the run's folder as run.dir."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full: {error}. {advice}"
    if home().is_dir() and shutil.disk_usage(home()).free < _NO_ROOM and "disk is full" not in str(error):
        return f"{str(error) or type(error).__name__}\nThe disk is full at {home()}. {advice}"
    return str(error) if isinstance(error, RunError) else traceback.format_exc()
