"""What runs beside the flow is killed, hangs or prints. That costs the episode in flight, and no other."""

import pytest

from tests.faults.stages import IN_AN_EPISODE, STAGES, children, kill, outcomes, sit, striking, whole

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("nothing_left")]


def errors(run):
    return {name: episode.error for name, episode in whole(run.path).items() if episode.error is not None}


def test_what_an_environment_prints_is_logged_and_changes_nothing(unbroken):
    assert (unbroken.summary["verdict"], errors(unbroken)) == ("pass", {})
    log = (unbroken.path / "logs/environment.log").read_bytes()
    assert b"noise on import" in log and log.count(b"noise \xff") >= len(whole(unbroken.path))


@pytest.mark.parametrize(
    "victim, message",
    [("envhost/server.py", "The environment's process died (SIGKILL)"), ("monty", "The sandbox crashed")],
    ids=["the host", "the REPL's workers"],
)
async def test_killed_at_each_stage_it_costs_only_the_episode_in_flight(tiny_folder, tmp_path, victim, message):
    killed, others = {}, set(children())

    def strike(stage):
        killed[stage] = set(children(victim)) - others
        kill(killed[stage])

    with striking(STAGES[1:], strike) as due:
        run = await sit(tiny_folder, tmp_path)
    assert due == [] and all(killed[stage] for stage in IN_AN_EPISODE)
    assert errors(run).keys() == set(IN_AN_EPISODE.values()) - {"audit"}
    assert all(message in error for error in errors(run).values())
    assert run.summary["verdict"] == "fail" and run.checks["reference_reward"] != "pass"
    assert message in str(run.finding("errors_in_budget"))


async def test_a_hung_tool_costs_its_episodes_and_the_run_goes_on(unbroken, tiny_folder, tmp_path):
    hanging = ["+env.args.hang_on=eval 1", "env.call_seconds=4", "checks.waive.reference_reward=a toy"]
    with striking([], None):
        run = await sit(tiny_folder, tmp_path, *hanging)
    hung = errors(run)
    assert hung.keys() == {"eval_before-0-1-0", "eval-1-1-0"} and run.summary["verdict"] == "fail"
    assert "did not answer use() within 4 s" in str(run.finding("errors_in_budget"))
    assert {name for name, outcome in outcomes(run.path).items() if outcome != outcomes(unbroken.path)[name]} == {*hung}
