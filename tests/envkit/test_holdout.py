"""An environment that only lists its tasks gets its splits."""

import pytest

from envkit import Environment, Options, OptionsError, Task

ROWS = [{"question": f"Question {number}?", "answer": number} for number in range(300)]


def listing(rows):
    class Listing(Environment[Options]):
        def all_tasks(self):
            return map(Task, rows)

        def start(self, task):
            raise NotImplementedError

    return Listing(Options())


def answers(rows, split):
    return {task.data["answer"] for task in listing(rows).tasks(split, 9999, 0)}


def test_tasks_are_seeded_distinct_and_free_of_the_lists_order():
    plain, shuffled = listing(ROWS), listing([*reversed(ROWS), *ROWS])
    assert plain.tasks("train", 20, 0) == shuffled.tasks("train", 50, 0)[:20] != plain.tasks("train", 20, 1)
    assert plain.provenance() == shuffled.provenance() != listing(ROWS[1:]).provenance()
    tasks = [*shuffled.tasks("train", 9999, 0), *shuffled.tasks("eval", 9999, 1)]
    assert sorted(task.data["answer"] for task in tasks) == list(range(300))


def test_a_tenth_is_held_out_and_more_rows_move_none():
    assert 15 < len(held := answers(ROWS, "eval")) < 45
    assert answers(ROWS[:100], "eval") == {answer for answer in held if answer < 100}


@pytest.mark.parametrize("key", ["question", "prompt"])
def test_one_question_never_straddles_the_splits(key):
    forms = ("Café {}?", " cafe\u0301  {}?")
    rows = [{key: form.format(n), "answer": n, "source": form} for n in range(300) for form in forms]
    assert not answers(rows, "train") & answers(rows, "eval")


def test_marked_rows_are_honoured_and_take_their_twins_along():
    rows = [ROWS[0] | {"split": " Test"}, ROWS[0] | {"answer": -1, "split": ""}, *ROWS[1:]]
    assert (answers(rows, "eval"), answers(rows, "train")) == ({0, -1}, set(range(1, 300)))
    kept, *others = sorted(answers(ROWS, "eval"))
    assert answers([*ROWS, ROWS[kept] | {"split": "train"}], "eval") == set(others)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "lists no tasks"),
        (ROWS[:1], "None of the 1 distinct questions .* add a `split` column"),
        ([row | {"split": "train"} for row in ROWS], "falls in the eval split"),
        ([ROWS[0] | {"split": "tarin"}], "must be empty or one of train, eval"),
        ([ROWS[0] | {"split": "train"}, ROWS[0] | {"split": "eval"}], "both train and eval"),
    ],
)
def test_a_list_that_cannot_be_split_says_why(rows, message):
    with pytest.raises(OptionsError, match=message):
        answers(rows, "train") | answers(rows, "eval")


def test_ids_are_those_of_stored_runs():
    assert Task({"text": "a b", "unit": "word"}).id == "cac7d3c73b412a02"
