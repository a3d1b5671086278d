"""`rollproof doctor`, on a PATH that holds only what each test puts there."""

import asyncio
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from flows.cli.doctor import main
from flows.launch.compose import compose
from rollproof import doctor
from rollproof.doctor import machine, sandboxes, servers
from rollproof.doctor.compute import Compute
from rollproof.doctor.finding import Finding, UnusableError, output_of
from rollproof.servers import free_port

INSTALLED = {name: shutil.which(name) for name in ("git", "sleep")}
SECRET = "hunter2hunter2"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Adds a shell script by its name, or else the real program."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def add(name, script=None):
        if script is None:
            return (folder / name).symlink_to(INSTALLED[name])
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        return (folder / name).chmod(0o755)

    return add


@pytest.fixture
def server():
    """Answers as Prefect and MLflow do, to those who know the password."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            known = self.headers.get("Authorization") == f"Bearer {SECRET}"
            body = (b"{}" if "mlflow" in self.path else b"[]") if known else f"No: {self.headers}".encode()
            self.send_response(200 if known else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.send_error(404)  # Prefect's client first asks for a CSRF token

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def test_the_default_smoke_needs_no_sandbox_and_a_program_that_fails_is_not_ok(
    programs, model_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "new home"))
    programs("git")
    programs("bwrap", "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1")
    programs("docker", "echo 'Cannot connect to the Docker daemon at tcp://me:hunter2@engine' >&2; exit 1")
    assert main(["--json", "--timeout=300"]) == 0
    report = json.loads(capsys.readouterr().out)
    missing = {name: part for name, part in report["parts"].items() if part["status"] == "missing"}
    assert missing.keys() - {"gpu"} == {"vllm", "bubblewrap", "docker", "podman"}
    assert all(part["advice"] for part in missing.values()) and not (tmp_path / "new home").exists()
    assert missing["bubblewrap"]["detail"] == "bwrap: No permissions to create a new namespace"
    assert missing["docker"]["detail"] == "Cannot connect to the Docker daemon at tcp://engine"
    assert {name: feature["missing"] for name, feature in report["features"].items() if not feature["works"]} == {
        "hardware=gpu": [name for name in ("gpu", "vllm") if name in missing],
        "harness.repl=cpython": ["bubblewrap"],
        "env=terminal-bench": ["docker or podman"],
    }


def test_what_is_broken_or_hangs_is_named_and_the_status_is_1(programs, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "file" / "home"))
    programs("sleep")
    programs("docker", f"echo $$ > {tmp_path}/pid; exec sleep 600")
    assert main(["--timeout=1"]) == 1
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"missing git git is not on PATH", "missing docker no answer in 1 s"} <= set(lines)
    assert any(line.startswith("no default smoke: needs") and "git, home" in line for line in lines)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_either_container_engine_will_do_and_a_gpu_default_needs_its_gpu():
    cpu, gpu = compose(["hardware=cpu"]), compose(["hardware=gpu"])
    findings = {name: Finding("missing" if name in ("docker", "gpu") else "warning", "") for name in doctor.parts(cpu)}
    assert doctor.features(findings, cpu)["env=terminal-bench"] == doctor.features(findings, cpu)[doctor.SMOKE] == []
    assert doctor.features(findings, gpu)[doctor.SMOKE] == ["gpu"]


async def test_a_gpu_that_torch_does_not_see_is_missing(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    finding = await Compute(compose(["hardware=gpu"])).gpu()
    assert finding.status == "missing" and "hardware=cpu" in finding.advice


async def test_a_home_where_uv_cannot_keep_its_cache_is_unusable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "file" / "uv"))
    with pytest.raises(UnusableError, match="Set UV_CACHE_DIR"):
        await machine.folders()


async def test_a_containers_limit_counts_as_the_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("2000000000\n")
    monkeypatch.setattr(machine, "_MEMORY_LIMITS", [tmp_path / "memory.max"])
    with pytest.raises(UnusableError, match=r"2\.0 GB"):
        await machine.memory()


@pytest.mark.parametrize(
    "token, expected", [(SECRET, "answers"), (f"{SECRET}!", "failed: HTTP 401"), (None, "failed: Connect")]
)
async def test_named_servers_are_really_asked_and_no_credential_is_shown(
    token, expected, server, tmp_path, monkeypatch
):
    address = server if token else f"me:{SECRET}@127.0.0.1:{free_port()}"
    variables = {"PREFECT_API_URL": f"http://{address}/api", "MLFLOW_TRACKING_URI": f"http://{address}"}
    variables |= {"PREFECT_API_KEY": token or "", "MLFLOW_TRACKING_TOKEN": token or "", "PREFECT_HOME": str(tmp_path)}
    for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    for result in await asyncio.gather(servers.prefect(), servers.mlflow(), return_exceptions=True):
        assert isinstance(result, Finding) == (token == SECRET)
        assert expected in str(result) and "=http://127.0.0.1:" in str(result) and SECRET not in str(result)


async def test_a_program_that_crashes_in_silence_is_described():
    with pytest.raises(UnusableError, match="exit status 3"):
        await output_of(sys.executable, "-c", "raise SystemExit(3)")


@pytest.mark.servers
async def test_the_real_bubblewrap_and_podman_are_ok():
    assert [(await trial()).status for trial in (sandboxes.bubblewrap, sandboxes.podman)] == ["ok", "ok"]
