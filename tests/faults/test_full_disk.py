"""A file system that really is full."""

import contextlib
import subprocess
import time

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter

from rollproof.errors import RunError
from tests.command import TOY, finish, start
from tests.faults.stages import STAGES, of_home, outcomes, sit, stored, striking, survivors


@pytest.fixture
def disk(tmp_path):
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path], capture_output=True)
    if mounting.returncode:
        pytest.skip(f"a tmpfs cannot be mounted: {mounting.stderr.decode().strip()}")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "ballast").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**20))


@pytest.mark.parametrize(
    "stages",
    [
        pytest.param(["rollouts", "update"], marks=pytest.mark.servers),
        pytest.param(STAGES[:-1], marks=pytest.mark.acceptance),
    ],
    ids=["twice", "in each stage"],
)
async def test_a_run_says_so_and_goes_on_once_there_is_room(unbroken, nothing_left, tiny_folder, disk, stages):
    folder, kept = disk / "run", {}
    for stage in stages:
        with striking([stage], lambda _: fill(disk)), pytest.raises(RunError, match=r"(?s)disk is full.*run.resume"):
            await sit(tiny_folder, folder)
        now = {name: episode.started for name, episode in stored(folder).items()}
        assert kept.items() <= now.items() and not (folder / "summary.json").exists(), stage
        kept = now
        (disk / "ballast").unlink()
    async with get_client() as client:
        shown = await client.read_artifacts(artifact_filter=ArtifactFilter(key={"any_": ["summary"]}))
    broken = [each.data for each in shown if each.data.startswith("# Broke") and f"{folder}/logs" in each.data]
    assert len(broken) == len(stages) and all("The disk is full" in page for page in broken)
    with striking([], None):
        run = await sit(tiny_folder, folder)
    assert kept and kept.items() <= {name: episode.started for name, episode in stored(folder).items()}.items()
    assert (run.checks, outcomes(folder)) == (unbroken.checks, outcomes(unbroken.path))
    assert run.mlflow_run.info.status == "FINISHED"


@pytest.mark.servers
def test_the_command_says_so_when_its_databases_are_on_that_disk_too(tiny_folder, disk):
    process = start(*TOY, f"model.name={tiny_folder}", "train.steps=200", ROLLPROOF_HOME=str(disk))
    while not list(disk.glob("runs/*/episodes/train/*.parquet")) and process.poll() is None:
        time.sleep(0.05)
    while process.poll() is None:  # a database gives room back now and then
        fill(disk)
        time.sleep(0.05)
    status, output = finish(process)
    assert status == 4 and "disk is full" in " ".join(output.split()) and "Traceback" not in output
    (folder,) = disk.glob("runs/*")
    assert len(stored(folder)) > 2 and survivors(of_home(disk)) == []
