"""The shipped defaults, at full size, over many seeds."""

from difflib import SequenceMatcher
from statistics import fmean

import pytest

from tests.command import SNAP, Folder, needs_snap, smoke

pytestmark = pytest.mark.acceptance


def passing(folder, *overrides):
    status, _ = smoke(*overrides, f"run.dir={folder}")
    run = Folder(folder)
    assert status == 0 and max(run.history("train/grad_norm").values()) > 0
    return run


@pytest.mark.parametrize("seed", range(5))
def test_the_default_smoke_passes_and_trains_on_two_clicks(tmp_path, seed):
    episodes = passing(tmp_path, "env=wikispeedia", "harness=rlm", f"run.seed={seed}").episodes("train")
    assert [episode.task["distance"] for episode in episodes].count(2) == len(episodes) / 2
    assert any(episode.advantage and episode.metrics["clicks"] == 2 for episode in episodes)


@needs_snap
def test_it_passes_on_the_real_graph(tmp_path):
    passing(tmp_path, "env=wikispeedia", "harness=rlm", "env.args.graph=snap", f"env.args.data_dir={SNAP}")


@pytest.mark.parametrize(
    "env, harness",
    [
        ("wikispeedia", "default"),
        *((env, harness) for env in ("reverse-text", "alphabet-sort") for harness in ("default", "rlm")),
    ],
)
def test_the_other_pairs_pass(tmp_path, env, harness):
    passing(tmp_path, f"env={env}", f"harness={harness}")


@pytest.mark.parametrize("learning", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_it_learns_to_reverse_words_unless_the_learning_rate_is_zero(tmp_path, seed, learning):
    run = passing(
        tmp_path, "env=reverse-text", "train.steps=20", f"run.seed={seed}", *([] if learning else ["train.lr=0"])
    )
    texts = {episode.task["text"] for episode in run.episodes("eval")}
    copying = fmean(SequenceMatcher(None, text, " ".join(text.split()[::-1])).ratio() for text in texts)
    before, after = run.metrics["eval_before/reward"], run.metrics["eval/reward"]
    print(f"before {before:.3f}, after {after:.3f}, copying {copying:.3f}")
    assert (after - before >= 0.2, after - copying >= 0.1) == (learning, learning)
