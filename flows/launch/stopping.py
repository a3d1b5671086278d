"""Running a flow so that it can be stopped cleanly."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rollproof.report.terminal import say


def stop_on_signals() -> list[signal.Signals]:
    """Each of those returned now acts as Ctrl-C does."""
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    signals = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
    for number in signals:
        signal.signal(number, signal.default_int_handler)
    return signals


def run_until_stopped[Result](work: Coroutine[Any, Any, Result]) -> Result:
    """A signal or Cancel raises in the main thread. On another, that arrives at an `await`, not in mid-write."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    running = ThreadPoolExecutor(1, "flow").submit(loop.run_until_complete, task)
    try:
        return running.result()
    finally:
        if not running.done():
            say("Stopping...")
            loop.call_soon_threadsafe(task.cancel)
            running.exception()
        gc.collect()  # the next run needs this one's memory
