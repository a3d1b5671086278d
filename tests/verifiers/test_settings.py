"""How a package is named, and what a prime-rl config becomes. Nothing is installed."""

import importlib
from pathlib import Path

import pytest

from flows.launch.compose import compose
from rollproof import pins
from rollproof.errors import ConfigError
from rollproof.pins.verifiers import missing_bounds, missing_python_bound
from tests.verifiers.hosting import PACKAGES

CONFIG = Path(__file__).with_name("rl.toml")
SHELF = str(PACKAGES / "shelf")
OLDER = """
[orchestrator]
batch_size = 64
rollouts_per_example = 8
sampling = { max_tokens = 99, temperature = 1 }
env = [{ id = "someone/ledger", args = { max_turns = 2 } }]
"""
UNNAMED = """
[orchestrator]
group_size = 4
train.source = [{ env.taskset.id = "capitals" }, { env.taskset.id = "tally" }]
eval.source = [{ env.taskset.id = "capitals" }, { env.taskset.id = "tally", name = "held-out", num_examples = 7 }]
"""


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([f"env.args.taskset={SHELF}"], (SHELF, None, "capitals")),
        ([f"env.path={SHELF}", "env.args.taskset=tally"], (SHELF, None, "tally")),
        (["env.args.taskset=my-env==1.2"], (None, "my-env==1.2", "my-env")),
        (["env.requirement=my-env==1.2"], (None, "my-env==1.2", "my-env")),
    ],
)
def test_a_package_is_pinned_with_the_bridge_beside_it(given, expected):
    env = compose(["env=verifiers", *given]).env
    assert (env.path, env.requirement, env.args["taskset"]) == expected
    assert [each.name for each in pins.resolve(env).dependencies] == ["rollproof-verifiers-bridge"]


def test_an_id_alone_is_no_package():
    with pytest.raises(ConfigError, match="needs a package for gsm8k"):
        compose(["env=verifiers", "env.args.taskset=gsm8k"])


def test_what_is_also_installed_is_exact_and_part_of_the_pin():
    def pin(extra):
        return pins.resolve(compose(["env=verifiers", f"env.path={SHELF}", f"env.also_install=['{extra}']"]).env)

    assert pin("verifiers==0.3.1").identity() != pin("verifiers==0.3.0").identity()
    with pytest.raises(ConfigError, match="one exact version"):
        pin("verifiers<0.4")


@pytest.mark.parametrize(
    ("verifiers", "renderers", "source", "bounds"),
    [
        ("0.4.0", "0.5.0", "import verifiers.v1", ["renderers<0.5"]),
        ("0.4.0", "0.4.1", "import verifiers.v1", []),
        ("0.5.2", "0.5.0", "import verifiers.v1", ["renderers<0.5"]),
        ("0.5.3", "0.5.0", "import verifiers.v1", []),
        ("0.5.2", "0.4.1", "def load_environment():", ["verifiers<0.4", "renderers<0.5"]),
    ],
)
def test_bounds_that_nobody_declared_are_added(tmp_path, verifiers, renderers, source, bounds):
    site = tmp_path / "lib/python3/site-packages"
    for name, version in {"verifiers": verifiers, "renderers": renderers, "own": "1"}.items():
        (folder := site / f"{name}-{version}.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "RECORD").write_text("own.py,,\n")
    (site / "own.py").write_text(source)
    assert missing_bounds(tmp_path, "own") == bounds


@pytest.mark.parametrize(
    ("verifiers", "python", "bound"), [("0.1.14", "3.14", "<3.14"), ("0.1.14", "3.11", ""), ("0.3.1", "3.14", "")]
)
def test_an_old_release_gets_the_python_that_it_asks_for(tmp_path, verifiers, python, bound):
    (folder := tmp_path / f"lib/python{python}/site-packages/verifiers-{verifiers}.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: verifiers\nVersion: {verifiers}\nRequires-Python: <3.14\n")
    assert missing_python_bound(tmp_path) == bound


@pytest.fixture
def run_import(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments):
        (tmp_path / "rl.toml").write_bytes(text.encode())
        assert importlib.import_module("flows.cli.import").main(["rl.toml", "--package", SHELF, *arguments]) == 0
        return capsys.readouterr().out

    return run


def test_a_config_becomes_settings_and_the_rest_is_listed(run_import):
    output = run_import("\ufeff" + CONFIG.read_text("utf-8").replace("\n", "\r\n"))
    settings = compose(["env=prime-capitals", "hardware=gpu"])
    train, args = settings.train, settings.env.args
    assert (settings.model.name, settings.env.path, settings.limits.context_tokens) == ("Qwen/Qwen3-1.7B", SHELF, 3072)
    assert (settings.sampling.max_tokens, settings.sampling.temperature) == (400, 1)
    assert (train.tasks_per_step, train.group_size, train.lr, train.lora_rank, train.steps) == (8, 12, 2e-5, 16, 5)
    assert (args["options"], args["eval_options"]) == ({"stem": "café ${HOME}"}, {"stem": "zo"})
    assert (args["harness"], args["config"]) == ({"id": "null"}, {"agent": {"max_turns": 3}})
    assert (settings.eval.tasks, settings.eval.attempts) == (20, 2)
    listed = [line.strip() for line in output.splitlines() if line.startswith("  ")]
    assert listed[:3] == ["max_steps", "trainer.optim.weight_decay", "trainer.model.lora.alpha"]
    assert listed[3:] and all(key.startswith("orchestrator.train.source[1].") for key in listed[3:])
    assert "SmolLM2" in compose(["env=prime-capitals", "model=smollm2-135m"]).model.name
    with pytest.raises(ConfigError, match="already exists"):
        run_import(CONFIG.read_text("utf-8"))


def test_a_runtime_in_the_cloud_is_not_taken_over(run_import):
    assert "source[1].env.agent.runtime.type" in run_import(CONFIG.read_text("utf-8"), "--source", "shell")
    assert compose(["env=prime-lockers"]).env.args["runtime"] == "docker"


def test_sources_need_no_names_and_the_batch_has_prime_rls_default(run_import):
    run_import(UNNAMED, "--source", "tally")
    settings = compose(["env=prime-tally"])
    assert (settings.env.args["eval_taskset"], settings.eval.tasks, settings.train.tasks_per_step) == (None, 7, 32)


def test_an_older_config(run_import):
    assert "Not mapped" not in run_import(OLDER, "--name", "old")
    settings = compose(["env=old"])
    assert (settings.env.args["taskset"], settings.env.args["options"]) == ("someone/ledger", {"max_turns": 2})
    assert (settings.sampling.max_tokens, settings.train.tasks_per_step, settings.train.lora_rank) == (99, 8, None)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "no environment"),
        ("a = ", "cannot be imported"),
        (OLDER.replace("64", '"64"'), "batch_size must be of type int"),
        (OLDER.replace("64", "60"), "not a multiple"),
        (OLDER.replace("temperature = 1", "temperature = 0"), "sampling.temperature"),
    ],
)
def test_a_bad_config_writes_nothing(run_import, tmp_path, text, named):
    with pytest.raises(ConfigError, match=named):
        run_import(text)
    assert not (tmp_path / "conf").exists()
