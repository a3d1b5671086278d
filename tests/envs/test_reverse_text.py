import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from envkit import OptionsError, Score, Task
from reverse_text import ReverseText, ReverseTextOptions
from reverse_text.words import WORDS


def make(**args: Any) -> ReverseText:
    return ReverseText(ReverseTextOptions(**args))


def score(text: str, unit: str, reply: str) -> Score:
    session = make().start(Task({"text": text, "unit": unit}))
    assert session.respond(reply) is None
    return session.score()


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("<reversed_text>dc ba</reversed_text>", 1),
        ("Sure:\n<reversed_text>\ndc ba\n</reversed_text> Done.", 1),
        ("<reversed_text>dc</reversed_text>", 4 / 7),
        ("dc ba", 0),
        ("<reversed_text>dc ba", 0),
        ("dc ba</reversed_text>", 0),
        ("<reversed_text></reversed_text>", 0),
        ("<reversed_text>x</reversed_text><reversed_text>dc ba</reversed_text>", 1),
        ("<reversed_text>dc ba</reversed_text><reversed_text>x</reversed_text>", 0),
        ("Using <reversed_text> tags: <reversed_text>dc ba</reversed_text></reversed_text><reversed_text>", 1),
    ],
)
def test_the_last_pair_of_tags_is_scored(reply: str, reward: float) -> None:
    assert score("ab cd", "char", reply).reward == pytest.approx(reward)


def test_words_keep_their_spelling_and_are_compared_by_character() -> None:
    assert score("ab cd", "word", "<reversed_text>cd ab</reversed_text>") == Score(1, {"tagged": 1, "exact": 1})
    assert score("ab cd", "word", "<reversed_text>cd ax</reversed_text>") == Score(0.8, {"tagged": 1, "exact": 0})
    assert score("ab cd", "word", "cd ab") == Score(0, {"tagged": 0, "exact": 0})


def test_one_slip_in_a_long_text_costs_little() -> None:
    text = "the cat sat on the mat " * 20 + "today"
    assert score(text, "char", f"<reversed_text>{text[::-1][6:]}</reversed_text>").reward > 0.99


def test_generated_texts_have_distinct_words_within_the_bounds() -> None:
    texts = [task.data["text"].split() for task in make(min_words=3, max_words=5).tasks("train", 200, 0)]
    assert {len(words) for words in texts} == {3, 4, 5}
    assert all(len(set(words)) == len(words) for words in texts)


def test_asking_for_more_texts_than_exist_returns_them_all() -> None:
    env = make(min_words=1, max_words=1)
    tasks = env.tasks("train", 999, 0) + env.tasks("eval", 999, 0)
    assert sorted(task.data["text"] for task in tasks) == sorted(WORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffCafé, olé\r\n\r\n  two \t words\r\ntwo words"),
        ("a.jsonl", '{"text": "Café, olé"}\n\n{"text": null}\n{"Text": "two\\nwords"}\n'),
        ("a.jsonl", '"Café, olé"\n"two words"\n'),
        ("a.csv", 'id,text\n1,"Café, olé"\n2,"two\nwords"\n3\n'),
        ("a.CSV", "\ufeffMy export;\r\n\r\nid; Text\r\n1;Café, olé\r\n;\r\nid; Text\r\n2;two words\r\n"),
        ("a.tsv", "text\nCafé, olé\ntwo words\n"),
    ],
)
def test_files_as_people_save_them(tmp_path: Path, name: str, content: str) -> None:
    (tmp_path / name).write_bytes(content.encode())
    assert make(file=str(tmp_path / name)).texts == ["Café, olé", "two words"]


def test_parquet_with_a_named_column_and_limits(tmp_path: Path) -> None:
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"body": ["two words", None, "one", "unread"]}), path)
    assert make(file=str(path), column="body", max_texts=2, max_chars=4).texts == ["one", "two"]
    with pytest.raises(OptionsError, match=r"env.args.column to one of \['body'\]"):
        make(file=str(path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"\n", "holds no text"),
        ("a.txt", "text".encode("utf-16"), "Save it as UTF-8"),
        ("a.docx", b"", "must end in one of .txt"),
        ("a.csv", b"id,body\n1,a\n", r"env.args.column to one of \['id', 'body'\]"),
        ("a.csv", b"text\na\nb, c\n", "line 3: 2 cells under a header of 1"),
        ("a.csv", b'text\n"a\nb\n', "line 3: unexpected end"),
        ("a.jsonl", b'{"text": "a"}\n{oops\n', "line 2"),
        ("a.jsonl", b'{"text": ["a"]}\n', "line 1: .* is not text"),
        ("a.parquet", b"not parquet", "cannot read"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path: Path, name: str, content: bytes, message: str) -> None:
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OptionsError, match=message):
        make(file=str(tmp_path / name))


def test_a_files_tasks_survive_reordering(tmp_path: Path) -> None:
    path = tmp_path / "a.txt"
    path.write_text("\n".join(WORDS))
    before = make(file=str(path))
    path.write_text("\n".join(reversed(WORDS)))
    after = make(file=str(path))
    assert before.provenance() == after.provenance()
    assert before.tasks("train", 20, 0) == after.tasks("train", 50, 0)[:20]
    tasks = after.tasks("train", 999, 0) + after.tasks("eval", 999, 1)
    assert sorted(task.data["text"] for task in tasks) == sorted(WORDS)


def test_a_file_too_small_to_split_says_so(tmp_path: Path) -> None:
    (tmp_path / "a.txt").write_text("one line")
    env = make(file=str(tmp_path / "a.txt"))
    with pytest.raises(OptionsError, match="None of the 1 texts"):
        env.tasks("train", 1, 0) + env.tasks("eval", 1, 0)


@pytest.mark.parametrize("args", [{"min_words": 13}, {"max_words": 999}, {"revision": "main"}, {"file": "absent.txt"}])
def test_impossible_options_name_their_key(args: dict[str, Any]) -> None:
    with pytest.raises(OptionsError, match=f"env.args.{next(iter(args))}"):
        make(**args)


def test_a_hub_data_set_through_the_real_client(site: Any, tmp_path: Path) -> None:
    commit = "a" * 40
    files = {"data/train-0.jsonl": b'{"text": "b"}\n{"text": "a"}\n', "data/train-1.jsonl": b"", "test.txt": b"c"}
    listing = {"id": "me/texts", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
    site.files["/api/datasets/me/texts"] = json.dumps(listing).encode()
    site.files |= {f"/datasets/me/texts/resolve/{commit}/{name}": body for name, body in files.items()}
    site.headers["X-Repo-Commit"] = commit
    code = """
from envkit import OptionsError
from reverse_text import *
for args in {"max_texts": 2}, {"file": "test.*"}, {"file": "dev*"}, {"dataset": "me/absent"}:
    try:
        env = ReverseText(ReverseTextOptions(**{"dataset": "me/texts", **args}))
        print(env.texts, env.provenance()["source"])
    except OptionsError as error:
        print(error)
"""
    # The client reads its address on import, hence a process of its own.
    variables = {"HF_ENDPOINT": site.url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    lines = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).splitlines()
    assert lines[:2] == [f"['a', 'b'] me/texts@{commit}", f"['c'] me/texts@{commit}"]
    assert "Set env.args.file to a pattern or a name, such as data/train-0.jsonl" in lines[2]
    assert lines[3].startswith("env.args.dataset: cannot open 'me/absent'")
    assert not any("train-1" in path for path in site.requests)


def test_only_a_data_set_gets_the_hubs_token() -> None:
    assert ReverseText.optional_secrets(ReverseTextOptions(dataset="me/texts")) == ["HF_TOKEN"]
    assert ReverseText.optional_secrets(ReverseTextOptions(file="a.txt")) == []
