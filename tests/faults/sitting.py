"""One sitting of a smoke, in a process that kills itself. Its server has the libraries loaded already."""

import asyncio
import os
import signal

import flows  # noqa: F401  (turns telemetry off)
from tests.faults.stages import children, sit, striking


def sit_until_killed(stage, model, folder, report):
    def strike(_):
        report.send([child.pid for child in children()])
        os.kill(os.getpid(), signal.SIGKILL)

    with striking([stage], strike):
        asyncio.run(sit(model, folder))
