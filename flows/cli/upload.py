"""`rollproof upload RUN…`: bring MLflow up to date with runs' folders."""

import argparse

from flows.launch.status import BROKE
from rollproof import load_run
from rollproof.errors import RunError
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "rollproof upload",
        description="Bring MLflow up to date with each run's folder. Only what is missing is sent, so it is safe to "
        "repeat. The store is the one at MLFLOW_TRACKING_URI, or else the embedded one in ROLLPROOF_HOME.",
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, its name, or `latest`")
    folders = dict.fromkeys(load_run(name).folder for name in parser.parse_args(arguments).runs)

    from rollproof.report.tracking.tracker import whereabouts
    from rollproof.report.tracking.upload import upload

    status = 0
    for folder in folders:
        try:
            mirror = upload(folder)
        except RunError as error:
            say(f"{folder} was not uploaded: {error}")
            status = BROKE
        else:
            held = f"{len(mirror.copy.files)} files and {len(mirror.traces.sent)} traces"
            say(f"{folder} is up to date, with {held}.\n{whereabouts(mirror.copy)}", stderr=False)
    return status
