"""`python -m flows.serve` as users start it, in a folder with a `conf/` of its own."""

import base64
import os
import re
import subprocess
import sys
import time

import httpx
import psutil
import yaml

from rollproof import audit
from tests.scripted import TOYBOX

PATIENCE = 400
FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def write_conf(folder, model):
    """The toybox and a tiny model, as an operator offers them."""
    sizes = {
        "warmup": {"steps": 0},
        "train": {"steps": 1, "tasks_per_step": 2, "group_size": 4},
        "eval": {"tasks": 2},
        "sampling": {"max_tokens": 6},
        "checks": {"truncation_share": 1, "waive": dict.fromkeys(audit.NAMES, "a toy")},
    }
    env = {"name": "toybox", "entry": TOYBOX.entry, "path": str(TOYBOX.path), "args": {"turns": 1}}
    files = {
        "env/toybox": "# @package _global_\n" + yaml.safe_dump({"env": env, **sizes}),
        "model/tiny": yaml.safe_dump({"name": str(model)}),
    }
    for name, text in files.items():
        write(folder, name, text)


def write(folder, name, text):
    (file := folder / "conf" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)
    return result


def alive(processes):
    found = []
    for process in processes:
        try:
            found += [process.cmdline()] if process.is_running() and process.status() != "zombie" else []
        except psutil.NoSuchProcess:
            continue
    return found


class Served:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "the home"
        self.variables = {"ROLLPROOF_HOME": str(self.home), "CUDA_VISIBLE_DEVICES": ""}

    def command(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "flows.serve", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.variables,
            text=True,
            stdout=subprocess.PIPE,
            start_new_session=True,
            **options,
        )

    def start(self, *arguments):
        self.process, self.output = self.command("--prefect-port=0", "--mlflow-port=0", *arguments), ""
        while "Ctrl-C" not in self.output:
            line = self.process.stdout.readline()
            assert line, self.output
            self.output += line
        (self.prefect, self.token), (self.mlflow, _) = re.findall(r"(http://\S+)/\?token=(\S+)", self.output)
        self.idle = self.processes()

    def kill(self):
        with self.process:
            self.process.kill()

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def api(self, path, body=None, method=None):
        password = {"authorization": "Basic " + base64.b64encode(self.token.encode()).decode()}
        method = method or ("GET" if body is None else "POST")
        request = httpx.Request(method, f"{self.prefect}/api/{path}", json=body, headers=password)
        with httpx.Client(timeout=120, trust_env=False) as client:
            # 503 says that SQLite is busy, and Prefect's own client retries it too.
            answer = until(lambda: (answer := client.send(request)).status_code != 503 and answer)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def deployment(self, name):
        return self.api(f"deployments/name/{name.partition('-')[0]}/{name}")

    def submit(self, flow, **form):
        request = {"parameters": form, "enforce_parameter_schema": False}
        return self.api(f"deployments/{self.deployment(flow)['id']}/create_flow_run", request)["id"]

    def state(self, run):
        return self.api(f"flow_runs/{run}")["state"]

    def end_of(self, run):
        return until(lambda: (state := self.state(run))["type"] in FINAL and state)

    def folder_of(self, run):
        return next((file.parent for file in self.home.glob("runs/*/run.json") if run in file.read_text()), None)

    def in_mlflow(self, run):
        search = {"experiment_ids": ["1"], "filter": f"tags.prefect_flow_run_id = '{run}'"}
        address = f"{self.mlflow}/api/2.0/mlflow/runs/search"
        answer = httpx.post(address, json=search, auth=("rollproof", self.token), timeout=120, trust_env=False)
        return next(iter(answer.raise_for_status().json().get("runs", [])), {}).get("info", {})
