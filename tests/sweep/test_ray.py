"""A real local Ray cluster, which the product starts."""

import contextlib
import ipaddress
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rollproof.sweep.folder import stored_result
from rollproof.sweep.tracking import mlflow
from tests.command import finish
from tests.sweep.quiz import UNINSTALLABLE


@pytest.mark.servers
def test_results_and_failures_come_back_and_nothing_leaves_loopback(project, tmp_path):
    broken = project.commit("Need a later Python", UNINSTALLABLE)
    project.write_sweep(
        matrix={"env.rev": [project.commits[0], broken], "hardware": ["cpu", "gpu"]},
        exclude=[{"env.rev": broken, "hardware": "gpu"}],
        ray={"address": "local", "cpus": 1},
    )
    command = [sys.executable, "-m", "flows.sweep", "sweep=mine", f"run.dir={tmp_path / 'sweep'}"]
    process = subprocess.Popen(
        command,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    children, addresses, titles, guards = set(), set(), set(), set()
    with ThreadPoolExecutor(1) as reader:
        finished = reader.submit(finish, process)
        while not finished.done():
            with contextlib.suppress(psutil.Error, FileNotFoundError):
                for child in psutil.Process(process.pid).children(recursive=True):
                    children.add(child)
                    titles.add(title := " ".join(child.cmdline()))
                    if child.name() in ("raylet", "gcs_server") and (variables := child.environ()):
                        config = Path(variables["HOME"], "ray_bootstrap_config.yaml")
                        guards.add((config.read_text().strip(), variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]))
                    if "ray" in title.replace(str(tmp_path.parent), ""):  # and not uv, which does ask an index
                        addresses |= {
                            end.ip for link in child.net_connections() for end in (link.laddr, link.raddr) if end
                        }
            time.sleep(2)
    result = stored_result(tmp_path / "sweep")
    good, greedy, bad = result.cells
    assert (finished.result()[0], good.status, greedy.status, bad.status) == (4, "new_baseline", "broke", "broke")
    assert "1 GPUs" in greedy.problem and "could not install" in bad.problem
    assert any(title.startswith("ray::on_worker") for title in titles)
    assert guards == {("{}", "0")}, "without these, Ray asks cloud metadata addresses and listens on the network"
    parsed = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses]
    assert parsed and [address for address in parsed if not address.is_loopback] == []
    alive = psutil.wait_procs(children, timeout=60)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    with mlflow(project.name) as (client, _):
        tags = client.get_run(good.reading.eval.mlflow_run_id).data.tags
    assert tags["mlflow.parentRunId"] == result.mlflow_run_id
