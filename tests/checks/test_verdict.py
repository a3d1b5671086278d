"""From findings to a verdict, and from there to everyone who reads it."""

from xml.etree import ElementTree

import pytest

from flows.launch.compose import compose
from rollproof import audit
from rollproof.checks import Finding, Place
from rollproof.checks.catalogue import RUN_CHECKS, load_checks
from rollproof.checks.finding import Result
from rollproof.checks.gaps import Gap, judge_gaps
from rollproof.checks.verdict import verdict_of
from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED
from rollproof.report.junit import junit
from tests.train.test_attention import LargestTensor


@pytest.mark.parametrize(
    "statuses, verdict",
    [
        ("pass not_applicable waived", "pass"),
        ("pass inconclusive", "inconclusive"),
        ("pass inconclusive fail", "fail"),
        ("waived not_applicable", "inconclusive"),
        ("", "inconclusive"),
    ],
)
def test_only_checks_that_ran_and_held_earn_a_pass_or_a_green_junit_file(statuses, verdict):
    results = [Result("name", "rollproof", Finding(status, "<b>\x00\x1b&")) for status in statuses.split()]
    assert verdict_of(results) == verdict
    suite = ElementTree.fromstring(junit("title", results))[0]
    assert (suite.get("failures") == suite.get("errors") == "0") == (verdict == "pass")


@pytest.mark.parametrize(
    "sizes, status",
    [
        ([0.08], "pass"),
        ([0.1] * 9, "inconclusive"),
        ([0.1] * 400, "fail"),
        ([0] * 99 + [20], "fail"),
        ([], "inconclusive"),
    ],
)
def test_a_mean_gap_over_the_limit_never_passes(sizes, status):
    assert judge_gaps([Gap(size, Place("e")) for size in sizes], 0.08, "", "", "").status == status


@pytest.mark.parametrize("grading, verdict", [("varied", "pass"), ("flat", "inconclusive"), ("broken", "fail")])
async def test_the_verdict_reaches_prefect_mlflow_the_summary_and_junit(run_smoke, grading, verdict):
    run = await run_smoke(f"+env.args.grading={grading}")
    assert (run.state.name, run.state.is_completed()) == (verdict.capitalize(), verdict == "pass")
    tags = run.mlflow_run.data.tags
    assert run.summary["verdict"] == tags["verdict"] == verdict
    assert {name: tags[f"check.{name}"] for name in run.checks} == run.checks
    cases = {
        case.get("name"): case[0].get("type", "pass")
        for case in ElementTree.parse(run.path / "junit.xml").iter("testcase")
    }
    assert cases == run.checks
    coverage = run.summary["coverage"]
    assert coverage["any_trainer"]["waived"] == len(audit.NAMES)
    assert sum(count for scope in coverage.values() for count in scope.values()) == len(audit.NAMES) + len(RUN_CHECKS)


async def test_a_waiver_lifts_one_check_and_shows_its_reason(run_smoke, capsys):
    run = await run_smoke("checks.truncation_share=0", "checks.waive.truncation_in_budget=short on purpose")
    assert (run.summary["verdict"], run.checks["truncation_in_budget"]) == ("pass", "waived")
    assert "truncation_in_budget: short on purpose" in " ".join(capsys.readouterr().out.split())


async def test_checks_that_need_an_update_do_not_apply_without_one(run_smoke):
    run = await run_smoke("train.steps=0")
    unneeded = ["weights_synced", "gradients_finite", "updates_survive_rounding", "update_follows_reward"]
    assert [name for name, status in run.checks.items() if status == "not_applicable"] == unneeded
    assert (run.summary["verdict"], len(run.episodes("train"))) == ("pass", 8)


async def test_your_own_checks_run_from_config_and_a_broken_one_cannot_pass(run_smoke, tmp_path):
    example = (SHIPPED / "docs/checks.md").read_text().split("```python\n")[1].split("```")[0]
    source = example + "\ndef raises(evidence): return 1 / 0\ndef says_yes(evidence): return True\n"
    (file := tmp_path / "my checks.py").write_text(source, "utf-8-sig", newline="\r\n")
    names = ["stays_brief", "raises", "says_yes"]
    run = await run_smoke(*(f"checks.extra.{name}={file}:{name}" for name in names))
    assert [run.checks[name] for name in names] == ["pass", "inconclusive", "inconclusive"]
    assert run.summary["verdict"] == "inconclusive" and "ZeroDivisionError" in run.finding("raises")["detail"]


@pytest.mark.parametrize(
    "override, message",
    [
        ("checks.waive.weight_synced=why", r"Did you mean weights_synced\?"),
        ("checks.waive.weights_synced=''", "checks.waive.weights_synced"),
        ("checks.waive.weights_synced=true", "valid string"),
        ("checks.extra.mine=nowhere.py:mine", "cannot be loaded"),
        ("checks.extra.mine=statistics:fmeen", r"Did you mean fmean\?"),
        ("checks.extra.weights_synced=statistics:fmean", "built-in"),
    ],
)
def test_a_waiver_needs_a_real_check_and_a_reason(override, message):
    with pytest.raises(ConfigError, match=message):
        load_checks(compose([override]).checks)


async def test_the_flows_own_thread_computes_nothing(run_smoke):
    """It would start a second pool of OpenMP threads, and halve the speed of decoding for the rest of the run."""
    with LargestTensor() as largest:  # which sees this thread alone
        await run_smoke()
    assert largest.values == 0
