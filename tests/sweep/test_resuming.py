"""What a resumed sweep keeps, and in which order it goes on."""

import pytest

from flows.launch.sweeps import cells_of, read_sweep
from rollproof.errors import ConfigError
from rollproof.sweep.progress import Progress


def progress(project, *overrides):
    sweep = read_sweep("mine", overrides)
    return Progress(sweep, cells_of(sweep), project.root / "sweep")


async def passing(job):
    return job.result.model_copy(update={"status": "pass", "next": None})


async def test_the_first_cell_makes_a_shared_baseline_even_if_it_was_interrupted(project):
    async def killed(_):
        raise SystemExit

    project.write_sweep(matrix={"env.rev": ["HEAD", "main"]})
    first = progress(project)
    (old,), (new,) = first.waves("measure")
    with pytest.raises(SystemExit):
        await first.attempt(old, killed)
    assert [job.cell for (job,) in progress(project).waves("measure")] == [old.cell, new.cell]


async def test_results_are_neither_dropped_nor_kept_under_other_thresholds(project):
    project.write_sweep(seeds=[0, 1])
    first = progress(project)
    for job in first.waves("measure")[0]:
        await first.attempt(job, passing)
    with pytest.raises(ConfigError, match=r"leaves out.*run\.seed=1"):
        progress(project, "run.seed=0")
    assert progress(project).result.counts == {"pass": 2}
    assert progress(project, "sweep.thresholds.reward=0.01").result.counts == {"not_run": 2}
