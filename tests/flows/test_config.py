import itertools
import re
import subprocess
import sys

import pytest
import yaml

from flows.launch.compose import GROUPS, choices, compose, detect_hardware, expand
from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED
from tests.command import smoke

MATRIX = list(itertools.product(*(choices()[group] for group in ("env", "harness", "model", "hardware"))))


@pytest.mark.parametrize("env, harness, model, hardware", MATRIX)
def test_every_combination_composes(env, harness, model, hardware):
    settings = compose([f"env={env}", f"harness={harness}", f"model={model}", f"hardware={hardware}"])
    assert (settings.env.name, settings.harness.name, settings.hardware.name) == (env, harness, hardware)
    assert model in settings.model.name.lower()
    assert settings.engine.name == {"cpu": "embedded", "gpu": "vllm"}[hardware]
    assert settings.sampling.temperature != 1


def test_hardware_sets_the_defaults_and_the_command_line_wins():
    cpu, gpu = compose(["hardware=cpu"]), compose(["hardware=gpu"])
    assert (cpu.env.args["graph"], cpu.env.args["max_distance"], cpu.train.lora_rank) == ("mini", 2, None)
    assert (gpu.env.args["graph"], gpu.env.args["min_distance"], gpu.train.lora_rank) == ("snap", 3, 16)
    assert (gpu.model.name, gpu.warmup.steps, cpu.train.steps) == ("Qwen/Qwen3-4B-Instruct-2507", 0, 5)
    chosen = compose(["engine=embedded", "warmup.steps=1", "env.args.graph=mini", "train.lr=0", "hardware=gpu"])
    assert (chosen.engine.name, chosen.warmup.steps, chosen.env.args["graph"], chosen.train.lr) == (
        "embedded",
        1,
        "mini",
        0,
    )


def test_the_default_hardware_follows_the_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert detect_hardware() == "cpu"
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Test'")
    tool.chmod(0o755)
    assert compose([]).hardware.name == "gpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert compose([]).hardware.name == "cpu"


@pytest.mark.parametrize(
    "overrides, message",
    [
        ("env=wikipedia", r"env=wikipedia .* Did you mean wikispeedia\?"),
        ("harnes=rlm", r"harnes is not a setting. Did you mean harness\?"),
        ("train.stepz=3", r"train.stepz is not a setting. Did you mean train.steps\?"),
        ("+train.stepz=3", r"train.stepz is not a setting. Did you mean train.steps\?"),
        ("env.args.grap=snap", r"Did you mean env.args.graph\?"),
        ("model.dtype=bf16", r"model.dtype=bf16: .* Did you mean bfloat16\?"),
        ("train.steps=many", "train.steps='many': Input should be a valid integer"),
        ("train.steps=true", "train.steps=True: Input should be a valid integer"),
        ("train.steps=-1", "train.steps=-1: .* greater than or equal to 0"),
        ("train.group_size=1", "train.group_size=1: .* greater than or equal to 2"),
        ("train.lr=nan", "train.lr=nan: .* finite"),
        ("train.truncation_penalty=2", "train.truncation_penalty=2: .* less than or equal to 1"),
        ("sampling.temperature=0", "sampling.temperature=0: .* greater than 0"),
        ("sampling.max_tokens=5000", "sampling.max_tokens=5000 .* limits.context_tokens=1024"),
        ("engine.base_url=http://127.0.0.1:1", "engine.base_url needs engine=vllm"),
        ("engine=vllm engine.base_url=http://127.0.0.1:1", "engine.overwrite_weights=true"),
        ("model.template_args.tokenize=false", "tokenize is set by rollproof"),
        ("env.entry=:", "module:Class"),
        ("train.steps", "Cannot read 'train.steps'"),
        ("run.dir=${nowhere}", "nowhere"),
        ("run.experiment=${oc.env:HOME}", "oc.env"),
    ],
)
def test_a_bad_config_names_the_key_and_the_way_out(overrides, message):
    with pytest.raises(ConfigError, match=message):
        compose(["hardware=cpu", *overrides.split()])


def test_a_password_in_a_url_is_refused_without_being_repeated():
    with pytest.raises(ConfigError, match="credentials") as refused:
        compose(["engine=vllm", "engine.base_url=http://me:hunter2@127.0.0.1:1"])
    assert "hunter2" not in str(refused.value)


def test_a_path_needs_no_quotes_for_hydra():
    assert compose(["run.dir=/tmp/Läufe (neu)/a b"]).run.dir == "/tmp/Läufe (neu)/a b"


def test_several_values_need_multirun():
    assert expand(["run.seed=range(2)", "harness=default,rlm"], multirun=True) == [
        [f"run.seed={seed}", f"harness={harness}"] for seed in (0, 1) for harness in ("default", "rlm")
    ]
    with pytest.raises(ConfigError, match="Add -m"):
        expand(["run.seed=0,1"], multirun=False)


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_working_directorys_conf_adds_to_the_groups(tmp_path, monkeypatch, encoding, newline):
    (folder := tmp_path / "mes données" / "conf" / "env").mkdir(parents=True)
    (folder / "mine.yaml").write_text("name: café\n\nentry: a:B\npath: envs/mine\n", encoding, newline=newline)
    monkeypatch.chdir(folder.parents[1])
    assert compose(["env=mine", "harness=rlm"]).env.name == "café"
    assert {"mine", "wikispeedia"} < set(choices()["env"])
    (folder / "mine.yaml").write_text("name: [")
    with pytest.raises(ConfigError, match=r"mine\.yaml"):
        compose(["env=mine"])


@pytest.mark.parametrize("given, used", [("1500000000", 86_400), ("30", 30)])
def test_a_hub_timeout_that_would_overflow_is_capped(monkeypatch, given, used):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", given)
    code = "import flows; from huggingface_hub import constants; print(constants.HF_HUB_ETAG_TIMEOUT)"
    assert int(subprocess.check_output([sys.executable, "-c", code], cwd=SHIPPED)) == used


def test_a_dry_run_prints_the_config_and_plan_and_loads_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "home"))
    command = [sys.executable, "-X", "importtime", "-m", "flows.smoke", "hardware=gpu", "harness=rlm", "dry_run=true"]
    done = subprocess.run(command, cwd=SHIPPED, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "hydra" in imported and not imported & {"torch", "mlflow", "prefect", "transformers"}
    assert Settings.model_validate(yaml.safe_load(done.stdout)) == compose(command[5:])
    assert "5 steps of 8 tasks x 8 episodes" in done.stdout
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "overrides, message",
    [
        ("train.stepz=1", "train.steps?"),
        ("env.args.graph=snpa", "Did you mean snap?"),
        ("env.args.max_distance=far", "env.args.max_distance='far'"),
        ("env.path=/nowhere", "env.path=/nowhere"),
        ("model.name=/no/such", "model.name=/no/such"),
        ("engine=vllm", "a CUDA build"),
        ("run.dir=tests", "run.dir=tests is in use"),
        ("-m run.seed=0,x", "run.seed='x'"),
        ("-m run.seed=0,1 run.dir=/nowhere", "its own run.dir"),
    ],
)
def test_the_command_exits_2_before_anything_starts(overrides, message):
    status, output = smoke(*overrides.split())
    assert status == 2 and message in output
    assert "Starting" not in output and "Traceback" not in output


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in SHIPPED.glob("docs/*.md"))
    sections = compose(["hardware=cpu"]).model_dump()
    keys = [f"{name}.{key}" for name, section in sections.items() if isinstance(section, dict) for key in section]
    assert [key for key in keys if f"`{key}`" not in manual and key.removesuffix(".name") not in GROUPS] == []
