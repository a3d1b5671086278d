"""A form composes what the command line does, and nothing that reaches past the run."""

import pytest

from flows.launch.compose import compose, defaults
from flows.launch.sweeps import compose_sweep
from flows.serving.forms import schema_of, settings_of
from flows.serving.guard import ALLOWED, ENV_ARGS, MOST_CHARS, overrides_of
from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.keys import flatten
from rollproof.sweep.settings import SweepSettings
from tests.serve.served import write, write_conf

FORMS = {"smoke": {"env": "terminal-bench"}, "evaluate": {"env": "reverse-text"}, "sweep": {"sweep": "quick"}}


@pytest.fixture(autouse=True)
def own_conf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_conf(tmp_path, tmp_path / "tiny")
    write(tmp_path, "engine/team", "name: api\nbase_url: http://127.0.0.1:9/v1\napi_key_env: TEAM_KEY")


def test_a_smoke_is_the_command_lines():
    typed = "\ufefftrain.lr=1e-4\r\n\r\n env.args.unit=char\xa0checks.waive.learning_signal='très petit' "
    typed += "checks.truncation_causes=[generation,turns]"
    form = {"env": "reverse-text", "harness": "rlm", "model": None, "train_steps": 0, "seed": 3, "overrides": typed}
    command = ["env=reverse-text", "harness=rlm", "train.steps=0", "run.seed=3", "train.lr=1e-4", "env.args.unit=char"]
    command += ["checks.waive.learning_signal=très petit", "checks.truncation_causes=[generation,turns]"]
    assert settings_of("smoke", form) == compose(command)
    assert settings_of("smoke", {"env": "wikispeedia", "harness": "", "overrides": None}) == compose([])


def test_an_operators_options_are_offered_and_may_hold_what_a_form_may_not():
    assert {"toybox", "wikispeedia"} <= set(schema_of("env")["enum"]) and "team" in schema_of("engine")["enum"]
    settings = settings_of("evaluate", {"env": "toybox", "model": "tiny", "engine": "team", "eval_attempts": 2})
    assert settings == compose(["env=toybox", "model=tiny", "engine=team", "eval.attempts=2"], "evaluate")
    assert settings.engine.api_key_env == "TEAM_KEY"


def test_a_sweep_is_the_command_lines():
    form = {"sweep": "quick", "harness": "rlm", "overrides": "sweep.seeds=[3,4] eval.tasks=4"}
    assert settings_of("sweep", form) == compose_sweep("quick", ["harness=rlm", "sweep.seeds=[3,4]", "eval.tasks=4"])


@pytest.mark.parametrize("flow", FORMS)
@pytest.mark.parametrize(
    "key",
    """env.path env.entry env.requirement env.rev env.depends_on env.args +env.args.other env.args.runtime
    env.args.tasks_dir env.args.images env.args.variables env.args.secrets env.args.file env.args.dataset
    checks checks.extra checks.extra.mine engine.python engine.requirement engine.base_url engine.api_key_env
    engine.args.x engine.overwrite_weights judge.base_url judge.api_key_env model.name model.template_args.x
    hydra.searchpath hydra.run.dir run run.dir run.resume from train.rendezvous train.added_later preset
    sweep sweep.matrix sweep.matrix.env.path sweep.overrides.env.path sweep.environments.x.env.path sweep.ray.address
    sweep.notify""".split(),  # noqa: SIM905
)
def test_keys_that_name_code_paths_or_addresses_are_refused(flow, key):
    with pytest.raises(ConfigError, match="cannot be set from the form"):
        settings_of(flow, FORMS[flow] | {"overrides": f"{key}=x"})


@pytest.mark.parametrize("flow", FORMS)
@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"overrides": "run.experiment=${oc.env:HOME}"}, "may hold only"),
        ({"overrides": "run.experiment='{{ prefect.blocks.secret.key }}'"}, "may hold only"),
        ({"overrides": "checks.waive.x={a:1}"}, "may hold only"),
        ({"overrides": "run.experiment='a\nb'"}, "may hold only"),
        ({"model": "${env.path}"}, "may hold only"),
        ({"harness": {"$ref": {"block_document_slug": "secret/key"}}}, "may hold only"),
        ({"overrides": {"$ref": {"block_document_slug": "secret/key"}}}, "must be text"),
        ({"overrides": "model@env=tiny"}, "Cannot read"),
        ({"overrides": "+model=tiny"}, "Cannot read"),
        ({"overrides": "++train.steps=1"}, "Cannot read"),
        ({"overrides": "~checks"}, "Cannot read"),
        ({"overrides": "-m"}, "Cannot read"),
        ({"overrides": "run.experiment='open"}, "No closing quotation"),
        ({"overrides": "x" * (MOST_CHARS + 1)}, "longer than"),
        ({"model": "../env/toybox"}, "is not one of"),
        ({"model": "tiny", "overrides": "model=qwen3-4b"}, "set twice"),
        ({"overrides": "train.lr=1,2"}, "several values"),
        ({"overrides": "train.lr=fast"}, "train.lr='fast'"),
        ({"overrides": "train.step=2"}, "These can: train.steps, "),
    ],
)
def test_bad_input_is_named(flow, form, message):
    with pytest.raises(ConfigError, match=message):
        settings_of(flow, FORMS[flow] | form)


def test_an_environments_options_are_allowed_for_it_alone_or_by_the_operator():
    form = {"env": "toybox", "overrides": "+env.args.page=text"}
    with pytest.raises(ConfigError, match=r"--allow env\.args\.page"):
        settings_of("smoke", form)
    assert settings_of("smoke", form, ["env.args.*"]).env.args["page"] == "text"
    with pytest.raises(ConfigError, match="may hold only"):
        overrides_of({}, "env.args.page=${env.path}", ["*"])


def test_every_allowed_key_exists():
    keys = {key for key, _ in flatten(defaults(Settings) | {"sweep": defaults(SweepSettings)})}
    assert {key.removesuffix(".*") for key in ALLOWED if "." in key} <= keys
    for env, names in ENV_ARGS.items():
        assert set(names.split()) <= compose([f"env={env}"]).env.args.keys()
