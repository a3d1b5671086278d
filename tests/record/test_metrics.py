from rollproof.report.metrics import episode_metrics
from rollproof.report.terminal import printable
from tests.tiny import episode


def test_truncation_is_a_share_of_all_episodes_and_lengths_are_per_episode():
    episodes = [
        episode(([1], [2] * 10), ([1], [2] * 30), reward=1.0, causes=["context", "turns"]),
        episode(([1], [2] * 10), reward=0.0, causes=["turns"]),
        episode(([1], [2] * 10), reward=0.5),
        episode(error="broke"),
    ]
    metrics = episode_metrics(episodes)
    assert [metrics[name] for name in ("truncated", "truncated/context", "truncated/turns", "truncated/time")] == [
        0.5,
        0.25,
        0.25,
        0,
    ]
    assert [metrics[f"response_tokens/{name}"] for name in ("mean", "p50", "max")] == [15, 10, 40]
    assert (metrics["reward"], metrics["turns"]) == (0.5, 1)


def test_an_environments_metric_cannot_replace_one_of_ours():
    metrics = episode_metrics([episode(reward=1.0, metrics={"truncated": 9, "../a%": 2, "odd": float("nan")})])
    assert (metrics["truncated"], metrics["env/truncated"], metrics["___a_"]) == (0, 9, 2)
    assert "odd" not in metrics


def test_text_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\rb\né") == "a\ufffd[2J\ufffdb\né"
