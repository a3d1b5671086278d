"""Every plain environment under every harness: really installed, and played by its reference solution."""

import pytest

from flows.launch.compose import choices, compose
from rollproof import pins
from rollproof.envhost.client import Environment
from tests.command import PLAIN_ENVS
from tests.scripted import play_all
from tests.templates import renderer_for


@pytest.mark.parametrize("template", [None, "qwen3_instruct_2507"])
@pytest.mark.parametrize("harness", choices()["harness"])
@pytest.mark.parametrize("env", PLAIN_ENVS)
async def test_the_reference_solution_earns_full_reward_within_the_cpu_budgets(
    env, harness, template, model_folder, tmp_path
):
    settings = compose(["hardware=cpu", f"env={env}", f"harness={harness}"])
    environment = Environment(settings.env, pins.install(pins.resolve(settings.env)).python, tmp_path / "log")
    sections = {name: getattr(settings, name) for name in ("harness", "limits", "sampling")}
    try:
        tasks = await environment.tasks("train", 8, 0)
        renderer = renderer_for(model_folder, template)
        episodes = await play_all([], tasks, environment=environment, renderer=renderer, reference=True, **sections)
    finally:
        await environment.close()
    assert [(episode.reward, episode.causes) for episode in episodes] == [(1.0, [])] * 8
