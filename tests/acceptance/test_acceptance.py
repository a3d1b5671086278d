"""The shipped defaults, at full size, over many seeds."""

import functools
from difflib import SequenceMatcher
from statistics import fmean

import pytest

from flows.launch.compose import choices
from tests.command import PLAIN_ENVS, SNAP, Folder, needs_snap, smoke

pytestmark = pytest.mark.acceptance

DEFAULT = ("wikispeedia", "rlm")
OTHER_PAIRS = [(env, harness) for env in PLAIN_ENVS for harness in choices()["harness"] if (env, harness) != DEFAULT]
HEALTHY = [(*DEFAULT, seed) for seed in range(5)] + [(*pair, seed) for pair in OTHER_PAIRS for seed in range(3)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def finished(env, harness, seed, *overrides):
        folder = tmp_path_factory.mktemp(f"{env}-{harness}-{seed}-")
        status, _ = smoke(f"env={env}", f"harness={harness}", f"run.seed={seed}", *overrides, f"run.dir={folder}")
        assert status in (0, 1, 3)
        return Folder(folder)

    return finished


def assert_trained_and_passed(folder):
    assert folder.summary["verdict"] == "pass" and max(folder.history("train/grad_norm").values()) > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_default_smoke_passes_and_trains_on_two_clicks(run, seed):
    assert_trained_and_passed(folder := run(*DEFAULT, seed))
    episodes = folder.episodes("train")
    assert [episode.task["distance"] for episode in episodes].count(2) == len(episodes) / 2
    assert any(episode.advantage and episode.metrics["clicks"] == 2 for episode in episodes)


@needs_snap
def test_it_passes_on_the_real_graph(run):
    assert_trained_and_passed(run(*DEFAULT, 0, "env.args.graph=snap", f"env.args.data_dir={SNAP}"))


@pytest.mark.parametrize("env, harness", OTHER_PAIRS)
def test_the_other_pairs_pass(run, env, harness):
    assert_trained_and_passed(run(env, harness, 0))


@pytest.mark.parametrize("learning", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_it_learns_to_reverse_words_unless_the_learning_rate_is_zero(run, seed, learning):
    folder = run("reverse-text", "default", seed, "train.steps=20", *([] if learning else ["train.lr=0"]))
    texts = {episode.task["text"] for episode in folder.episodes("eval")}
    copying = fmean(SequenceMatcher(None, text, " ".join(text.split()[::-1])).ratio() for text in texts)
    before, after = folder.metrics["eval_before/reward"], folder.metrics["eval/reward"]
    print(f"before {before:.3f}, after {after:.3f}, copying {copying:.3f}")
    assert (after - before >= 0.2, after - copying >= 0.1) == (learning, learning)
    # Without learning, the model goes on overrunning its budget, and truncation_in_budget may rightly say so.
    assert folder.summary["verdict"] == "pass" or not learning


@pytest.mark.timeout(3600)
def test_twenty_healthy_runs_never_fail_and_eighteen_pass(run):
    folders = [run(*cell) for cell in HEALTHY]
    for name in (
        "logprobs_agree",
        "weights_synced",
        "packing_is_exact",
        "sampling_is_fair",
        "updates_survive_rounding",
    ):
        measured = [folder.finding(name)["measured"] for folder in folders]
        print(f"{name} measured {min(measured):.3g} to {max(measured):.3g}")
    verdicts = [folder.summary["verdict"] for folder in folders]
    print(verdicts)
    assert len(verdicts) == 20 and "fail" not in verdicts and verdicts.count("pass") >= 18
