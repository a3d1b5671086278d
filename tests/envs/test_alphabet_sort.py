import pytest

from alphabet_sort import AlphabetSort, AlphabetSortOptions
from envkit import OptionsError, Reply, Session, Task


def start(by: str, *turns: list[str]) -> Session:
    return AlphabetSort(AlphabetSortOptions()).start(Task({"by": by, "turns": list(turns)}))


@pytest.mark.parametrize(
    ("by", "replies"),
    [
        ("first", ["Ada Young\nZoe Ali", "Ada Young\nBen Kim (new)\nZoe Ali"]),
        ("last", ["Zoe Ali\nAda Young", "Zoe Ali\nBen Kim (new)\nAda Young"]),
    ],
)
def test_a_conversation(by: str, replies: list[str]) -> None:
    session = start(by, ["Zoe Ali", "Ada Young"], ["Ben Kim"])
    assert session.prompt == f"Sort by {by} name: Zoe Ali, Ada Young"
    assert session.solution() == [Reply(text) for text in replies]
    assert [session.respond(text) for text in replies] == ["Add: Ben Kim", None]
    assert session.score().reward == 1


def test_only_the_latest_names_are_new() -> None:
    assert start("first", ["Zoe Ali"], ["Ben Kim"], ["Ada Young"]).solution()[-1] == Reply(
        "Ada Young (new)\nBen Kim\nZoe Ali"
    )


def test_a_turn_scores_its_ratio_to_the_fourth_power() -> None:
    session = start("first", ["Zoe Ali"])
    session.respond("Zoe")
    assert session.score().reward == pytest.approx(0.6**4)


def test_unreached_turns_score_zero_and_spacing_is_forgiven() -> None:
    session = start("first", ["Zoe Ali", "Ada Young"], ["Ben Kim"])
    session.respond("\n Ada  Young \r\n\r\nZoe Ali\n")
    assert session.score().reward == 0.5
    assert session.score().metrics == {"exact": 0.5, "answered": 0.5}


def test_tasks_cover_the_ranges_without_ties() -> None:
    tasks = [task.data for task in AlphabetSort(AlphabetSortOptions()).tasks("train", 200, 0)]
    assert {task["by"] for task in tasks} == {"first", "last"}
    assert {len(task["turns"]) for task in tasks} == {1, 2, 3}
    assert {len(turn) for task in tasks for turn in task["turns"]} == {1, 2, 3, 4, 5}
    for task in tasks:
        parts = [part for turn in task["turns"] for name in turn for part in name.split()]
        assert len(parts) == len(set(parts))


def test_asking_for_more_tasks_than_exist_returns_fewer() -> None:
    assert 0 < len(AlphabetSort(AlphabetSortOptions(max_turns=1, max_names=1)).tasks("eval", 5000, 0)) < 1000


@pytest.mark.parametrize("args", [{"min_turns": 4}, {"min_names": 6}, {"max_names": 40}])
def test_impossible_options_name_their_key(args: dict[str, int]) -> None:
    with pytest.raises(OptionsError, match=f"env.args.{next(iter(args))}"):
        AlphabetSort(AlphabetSortOptions(**args))
