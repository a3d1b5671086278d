"""Environments that need another Python than rollproof's."""

import platform
import subprocess

import pytest
import uv

from flows.launch.compose import compose
from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError
from rollproof.pins import InstallError, install, resolve
from tests.pins.packages import pin_of, settings_of, value_in, write_module
from tests.sweep.quiz import SOURCE


def needing(folder, versions):
    pyproject = write_module(folder, "tiny") / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace(">=3.11", versions))
    return folder


def version_in(pin):
    code = "import platform; print(platform.python_version())"
    return subprocess.check_output([install(pin).python, "-c", code], text=True).strip()


def test_the_default_is_our_own_and_the_setting_makes_another_installation(tmp_path):
    own, older = pin_of(needing(tmp_path, ">=3.11")), pin_of(tmp_path, python="3.11")
    assert version_in(own) == platform.python_version() and "python" not in own.describe()
    assert version_in(older).startswith("3.11.") and "3.11" in older.describe()["python"]


def test_a_package_that_rules_ours_out_is_installed_by_its_lock_on_another(tmp_path):
    subprocess.run([uv.find_uv_bin(), "lock", "--quiet"], cwd=needing(tmp_path, ">=3.10,<3.12"), check=True)
    pin = pin_of(tmp_path)
    assert pin.lock and version_in(pin).startswith("3.11.") and value_in(install(pin)) == 1


async def test_the_host_and_envkit_run_on_the_oldest(tmp_path):
    (needing(tmp_path / "tiny", ">=3.11") / "src/tiny/__init__.py").write_text(f"{SOURCE}\nTiny = Quiz\n")
    settings = settings_of(tmp_path / "tiny", python="3.11")
    environment = Environment(settings, install(resolve(settings)).python, tmp_path / "environment.log")
    try:
        assert len(await environment.tasks("train", 3, 0)) == 3
    finally:
        await environment.close()


def test_versions_that_cannot_be_had_are_named(tmp_path):
    assert compose(["env.python=3.12"]).env.python == "3.12"
    for wrong in ("3.10", "3.9", "/bin/sh"):
        with pytest.raises(ConfigError, match=r"env\.python"):
            compose([f"env.python={wrong}"])
    with pytest.raises(ConfigError, match="requires-python"):
        pin_of(needing(tmp_path, "new"))
    with pytest.raises(InstallError, match=">=9"):
        install(pin_of(needing(tmp_path, ">=9")))
