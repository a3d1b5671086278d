from typing import Any

import pytest

from envkit import OptionsError, Score, Task, ToolError, split_of
from wikispeedia import Wikispeedia, WikispeediaOptions
from wikispeedia.game import Game
from wikispeedia.graph import find_title


def mini(**args: Any) -> Wikispeedia:
    return Wikispeedia(WikispeediaOptions(graph="mini", **args))


@pytest.fixture
def game() -> Game:
    return mini().start(Task({"source": "Cat", "target": "Cheese", "distance": 2}))


def test_a_game_with_a_detour(game: Game) -> None:
    assert game.prompt == "Page: Cat\nLinks: Dog | Lion | Mammal | Milk\nTarget: Cheese"
    assert game.click_link("Dog") == "Page: Dog\nLinks: Cat | Sheep | Wolf\nTarget: Cheese"
    assert game.go_back() == game.prompt
    game.click_link("milk")
    assert not game.done
    game.click_link("Cheese")
    assert game.done
    assert game.score() == Score(1, {"clicks": 3, "invalid_clicks": 0, "path_efficiency": 2 / 3})


def test_mistakes_move_nowhere_and_claims_earn_nothing(game: Game) -> None:
    with pytest.raises(ToolError, match="no such link"):
        game.click_link("Cheese")
    with pytest.raises(ToolError, match="first page"):
        game.go_back()
    assert game.respond("Page: Cheese\nI reached the target.") is None
    assert game.score() == Score(0, {"clicks": 0, "invalid_clicks": 1, "path_efficiency": 0})


def test_calls_after_the_win_change_nothing(game: Game) -> None:
    game.click_link("Milk")
    game.click_link("Cheese")
    for call in (game.go_back, lambda: game.click_link("Milk")):
        with pytest.raises(ToolError, match="already reached"):
            call()
    assert game.score() == Score(1, {"clicks": 2, "invalid_clicks": 0, "path_efficiency": 1})


@pytest.mark.parametrize(
    ("typed", "title"),
    [
        ("S%C3%A3o_Paulo", "São Paulo"),
        (" SA\u0303O PAULO ", "São Paulo"),
        ("washington%2C_d.c.", "Washington, D.C."),
        ("Magic The Gathering", "Magic  The Gathering"),
        ("c++", "C++"),
        ("AIDS", "AIDS"),
        ("Aids", "Aids"),
        ("Washington", None),
        ("", None),
    ],
)
def test_titles_are_matched_forgivingly(typed: str, title: str | None) -> None:
    assert find_title(typed, ["AIDS", "Aids", "C++", "Magic  The Gathering", "São Paulo", "Washington, D.C."]) == title


def test_the_mini_graph_is_strongly_connected_with_few_links() -> None:
    graph = mini().data.graph
    size = len(graph.titles)
    assert size == 219
    assert {len(set(links) - {page}) for page, links in graph.links.items()} == {3, 4}
    assert sum(graph.count_pairs(distance, graph.titles) for distance in range(size)) == size**2


@pytest.mark.parametrize("split", ["train", "eval"])
def test_distances_alternate_to_the_end_and_targets_keep_to_their_split(split: Any) -> None:
    env = mini(min_distance=1, max_distance=3)
    tasks = env.tasks(split, 10**6, 0)
    assert len({task.id for task in tasks}) == len(tasks) > 100
    assert [task.data["distance"] for task in tasks] == [1, 2, 3] * (len(tasks) // 3)
    assert all(len(env.start(task).solution()) == task.data["distance"] for task in tasks)
    assert {split_of(task.data["target"]) for task in tasks} == {split}


def test_a_short_list_of_pairs_holds_out_its_last_target() -> None:
    pairs = [["dog", "milk"], ["Cat", "Cheese"], ["Cat", "Milk"], ["cat", "cheese"]]
    for env in (mini(pairs=pairs), mini(pairs=pairs[::-1])):
        assert [task.data for task in env.tasks("train", 9, 0)] == [
            {"source": "Cat", "target": "Cheese", "distance": 2}
        ]
        assert sorted(task.data["source"] for task in env.tasks("eval", 9, 0)) == ["Cat", "Dog"]


def test_pairs_never_train_on_an_eval_only_target() -> None:
    env = mini(pairs=[["Cat", "Ship"], ["Cat", "Wolf"], ["Cat", mini().tasks("eval", 1, 0)[0].data["target"]]])
    assert {task.data["target"] for task in env.tasks("train", 9, 0)} == {"Ship", "Wolf"}
    assert [split_of(task.data["target"]) for task in env.tasks("eval", 9, 0)] == ["eval"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"max_distance": 2}, "env.args.min_distance=3 is above"),
        ({"max_distance": 40}, "Lower env.args.max_distance"),
        ({"page": "text"}, "needs env.args.graph=snap"),
        ({"data_dir": "data"}, "set env.args.graph=snap"),
        ({"pairs": [["Cat", "Chese"]]}, "no article 'Chese'. Nearest: Cheese"),
        ({"pairs": [["Cat", "cat"]]}, "starts on its target"),
        ({"pairs": [["Cat", "Cheese"]]}, "env.args.pairs leaves no eval task"),
    ],
)
def test_impossible_options_name_the_fix(args: dict[str, Any], message: str) -> None:
    with pytest.raises(OptionsError, match=message):
        mini(**args).tasks("eval", 1, 0)
