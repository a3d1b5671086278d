"""Runs whose episodes are given, a real MLflow server, and what a store holds of a run."""

import contextlib
import os
import signal
import socket
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import psutil
import yaml

from rollproof.checks.finding import Finding, Result
from rollproof.config import Settings
from rollproof.episode import Call, EvalEpisode, Message, Node
from rollproof.report.metrics import episode_metrics
from rollproof.report.tracking.client import connect
from rollproof.report.tracking.record import Record, append_metrics, write_summary
from rollproof.servers import Server, free_port
from rollproof.store.batch import Batch
from tests.scripted import TOYBOX, call

UNTRAINED = {"train": {"steps": 0}, "warmup": {"steps": 0}}
PASSED = [Result("errors_in_budget", "any_trainer", Finding("pass", "No episode failed"))]
HEALTHY = [("error", "none"), ("reward", 0.5), ("truncation", "none")]
DELEGATING = [
    "<think>A helper can add.</think>I will ask for help.\n" + call("python", code="print(rlm('Add two.'))"),
    call("python", code="print(rlm('Do the adding.'))"),
    call("python", code="add(2)"),
    "The total is two.",
    "It is done.",
    "All <b>finished</b>.",
]
"""Replies under rlm at depth 2: the main agent asks a sub-agent, which asks another."""


def settings_for(folder, env=TOYBOX, **run):
    return Settings.model_validate({"flow": "evaluate", "env": env, **UNTRAINED, "run": {"dir": str(folder), **run}})


def episode(number, stage="eval", step=0, error=None, causes=(), turns=1, reply="Hi."):
    now, messages, calls = time.time(), [], []
    for turn in range(turns):
        messages.append(Node(Message("user", f"Question {turn}."), len(messages) - 1 if turn else None, "main"))
        messages.append(Node(Message("assistant", reply), len(messages) - 1, "main"))
        calls.append(Call(2 * turn + 1, turn - 1 if turn else None, 0, "stop", 5, 2, 9, False, None, now + turn, 0.5))
    return EvalEpisode(
        episode_id=f"{stage}-{step}-{number}",
        task_id=f"task-{number}",
        stage=stage,
        step=step,
        group=number,
        messages=messages,
        calls=calls,
        reward=None if error else 0.5,
        error=error,
        causes=list(causes),
        seconds=turns + now % 1,
        started=now,
    )


def store(folder, episodes):
    batch = Batch(folder, episodes[0].stage, episodes[0].step)
    batch.episodes = list(episodes)
    batch.save()
    return batch.files


def play(run, episodes):
    files = store(run.folder, episodes)
    run.report(episodes[0].stage, episodes[0].step, episode_metrics(episodes))
    return files


def finished_folder(folder, episodes, env=TOYBOX, **run):
    """As a run leaves it when MLflow never answered."""
    settings = settings_for(folder, env, **run)
    store(folder, episodes)
    (folder / "config.yaml").write_text(yaml.safe_dump(settings.model_dump() | {"pins": {}}))
    facts = {"tags": {"flow": "evaluate"}, "status": "FINISHED", "started": time.time(), "ended": time.time()}
    Record(id=uuid.uuid4().hex, name=folder.name, experiment=settings.run.experiment, **facts).write(folder)
    append_metrics(folder, {"eval/reward": 0.5}, 0)
    write_summary(folder, {"verdict": "pass", "checks": [], "metrics": {}, "mlflow_run_id": None})
    return folder


class Tracked:
    """The one MLflow run of this folder."""

    def __init__(self, folder, experiment="rollproof"):
        self.client, self.experiment_id = connect(experiment)
        (self.run,) = self.client.search_runs([self.experiment_id], f'tags.run_dir = "{folder}"')
        self.id, self.status, self.tags = self.run.info.run_id, self.run.info.status, self.run.data.tags

    def history(self, name):
        return sorted((point.step, point.value) for point in self.client.get_metric_history(self.id, name))

    def traces(self):
        found = self.client.search_traces(locations=[self.experiment_id], run_id=self.id, max_results=500)
        return sorted(found, key=lambda trace: trace.info.tags["episode_id"])

    def begun_traces(self):
        return self.client.search_traces(locations=[self.experiment_id], run_id=self.id, include_spans=False)

    def files(self, scratch):
        scratch.mkdir()
        return contents(Path(self.client.download_artifacts(self.id, "", str(scratch))))


def contents(folder):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in files.items() if not name.startswith(("logs/", "mlflow.json"))}


def assessments(trace):
    return sorted((found.name, found.value) for found in trace.info.assessments)


class MlflowServer:
    def __init__(self, folder):
        self.folder, self.port, self._server = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.folder}/server.db"]
        command += ["--artifacts-destination", str(self.folder / "artifacts")]
        quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        self._server = Server("MLflow", command, os.environ | quiet, self.folder / "server.log")
        while True:
            self._server.ensure_alive()
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/health"):
                return
            time.sleep(0.2)

    def stop(self):
        self._server.stop()

    @contextlib.contextmanager
    def frozen(self):
        """It accepts connections and never answers."""
        processes = psutil.Process(self._server._process.pid).children(recursive=True)
        for process in processes:
            process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
