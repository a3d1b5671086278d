"""`rollproof view RUN`"""

import argparse
import contextlib
import threading
import webbrowser

from rollproof import load_run
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("rollproof view", description="Show a run in the browser, on this machine only.")
    parser.add_argument("run", nargs="?", default="latest", metavar="RUN", help="a folder, a run's name, or `latest`")
    parser.add_argument("--port", type=int, default=0, help="a free one, if left out")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    options = parser.parse_args(arguments)
    run = load_run(options.run)

    from rollproof.report.viewer.server import open_server  # --help should not wait for it

    say(f"Reading {run.folder}")
    with open_server(run, options.port) as server, contextlib.suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{server.server_port}/"
        say(address, stderr=False)
        say("Ctrl-C stops the viewer.")
        if not options.no_browser:  # some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever()
    return 0
