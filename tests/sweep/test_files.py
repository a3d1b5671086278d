"""From a sweep's file to its cells."""

import numpy as np
import pytest

from flows.launch import sweep_command
from flows.launch.sweeps import cells_of, compose_sweep, read_sweep, sweep_names
from rollproof.errors import ConfigError
from rollproof.regression import Outcome, changes
from rollproof.sweep.confirming import still_worse
from tests.regression import test_simulation as simulation

FILE = """\ufeff# Für die Nacht\r
matrix:\r
  env: [reverse-text, alphabet-sort]\r
  train.lr: [1e-5, 2e-5]\r
\r
exclude:\r
  - {env: alphabet-sort, train.lr: 2e-5}\r
overrides:\r
  hardware: cpu\r
  sampling:\r
    stop: ["it's, é", "a\\\\"]\r
  limits.turns: 4\r
environments:\r
  alphabet-sort:\r
    limits: {turns: 5}\r
thresholds:\r
cron: 0 3 * * *\r
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf/sweep").mkdir(parents=True)
    return lambda text: (tmp_path / "conf/sweep/mine.yaml").write_bytes(text.encode())


def test_a_file_as_people_save_it_adds_to_the_shipped_ones(write):
    write(FILE)
    assert {"mine", "nightly", "quick"} <= set(sweep_names())
    sweep = read_sweep("mine", ["run.seed=7", "sweep.thresholds.reward=0.2"])
    settings = [cell.settings for cell in cells_of(sweep)]
    assert [(s.env.name, s.train.lr, s.limits.turns, s.run.seed) for s in settings] == [
        ("reverse-text", 1e-5, 4, 7),
        ("reverse-text", 2e-5, 4, 7),
        ("alphabet-sort", 1e-5, 5, 7),
    ]
    assert (settings[0].sampling.stop, sweep.cron, sweep.thresholds.reward) == (["it's, é", "a\\"], "0 3 * * *", 0.2)


def test_a_cell_keeps_its_baseline_when_a_pin_or_a_setting_moves_but_not_its_model_or_seed(write):
    def key(*overrides):
        return cells_of(read_sweep("mine", overrides))[0].key

    write("overrides: {hardware: gpu, env: wikispeedia}")
    same = key("sweep.matrix.engine.requirement=['vllm==0.35.0']", "sweep.matrix.env=[wikispeedia]", "env.rev=0123456")
    assert key() == same == key("limits.turns=9")
    assert len({same, key("run.seed=1"), key("model=qwen3-0.6b"), key("sweep.matrix.limits.turns=[9]")}) == 4


@pytest.mark.parametrize(
    "text, overrides, words",
    [
        ("matrx: {env: [wikispeedia]}", [], "matrx is not a setting. Did you mean matrix"),
        ("matrix: {harness: [rlm, rml]}", [], "(?s)in the cell harness=rml.*Did you mean rlm"),
        ("matrix: {train.stpes: [1]}", [], "Did you mean train.steps"),
        ("matrix: {harness: rlm}", [], "matrix.harness='rlm'"),
        ("matrix: {harness: [rlm, rlm]}", [], "lists rlm twice"),
        ("matrix: {env.rev: [0123456]}", [], "Put it in quotes"),
        ("matrix: {run.seed: [1, 2]}", [], "Use `seeds`"),
        ("{matrix: {harness: [rlm]}, exclude: [{harness: rml}]}", [], "Did you mean rlm"),
        ("{matrix: {harness: [rlm]}, exclude: [{harness: rlm}]}", [], "no cell left"),
        ("{matrix: {env: [wikispeedia]}, environments: {wikipedia: {}}}", [], "Did you mean wikispeedia"),
        ("seeds: [0]\nseeds: [1]", [], "duplicate key"),
        (f"seeds: {list(range(501))}", [], "limit is 500"),
        ("cron: nightly", [], "five fields"),
        ("ray: {address: auto}", [], "must be local"),
        ("", [], "must hold keys"),
        ("seeds: [0]", ["seeds=[1]"], "Did you mean sweep.seeds"),
        ("seeds: [0]", ["harness=rlm,default"], "under `matrix`"),
        ("seeds: [0]", ["sweep.deadline=1"], "Did you mean deadline_hours"),
    ],
)
def test_a_mistake_is_refused_by_name(write, text, overrides, words):
    write(text)
    with pytest.raises(ConfigError, match=words):
        compose_sweep("mine", overrides)


def test_a_dry_run_lists_the_cells_and_starts_nothing(capsys):
    assert sweep_command.prepare(["sweep=quick", "hardware=cpu", "dry_run=true"]) == []
    assert "# env=reverse-text harness=rlm run.seed=0: smoke of" in capsys.readouterr().out
    with pytest.raises(ConfigError, match="Did you mean quick"):
        sweep_command.prepare(["sweep=quik"])


def test_nightly_has_the_size_that_is_simulated():
    sweep = read_sweep("nightly", ["hardware=cpu"])
    sizes = [(cell.settings.eval.tasks, cell.settings.eval.attempts) for cell in cells_of(sweep)]
    assert sizes == [(simulation.TASKS, simulation.ATTEMPTS)] * simulation.CELLS
    assert sweep.thresholds == simulation.THRESHOLDS


def test_looking_back_at_the_stored_baseline_adds_next_to_no_false_alarm():
    rng, alarms = np.random.default_rng(1), 0

    def tasks():
        return rng.integers(simulation.MEASURED.shape[1], size=simulation.TASKS)

    for _ in range(simulation.NIGHTS * simulation.CELLS // 4):
        stored = simulation.run(rng, shared := tasks())
        first = Outcome(changes(stored, simulation.run(rng, shared), simulation.THRESHOLDS, simulation.CELLS))
        if first.regressions:
            alarms += bool(still_worse(first, stored, simulation.run(rng, tasks()), simulation.THRESHOLDS, 1))
    assert alarms < 0.01 * simulation.NIGHTS / 4
