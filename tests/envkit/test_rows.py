"""Task files, as people save them."""

import pytest

from envkit import OptionsError, read_rows


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    rows = read_rows(tmp_path / name, ["question", "answer"], ["split"])
    return [(row.text("question"), row.text("answer"), row["split"] or None) for row in rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '\ufeff{"question": "Où, ça?", "answer": 0}\r\n\r\n{"Question":"b","answer":true,"split":"test"}'),
        ("a.csv", 'id,question,answer,split\n1,"Où, ça?",0\n,,,\n2,b,true,test\n'),
        ("a.csv", 'question, answer, split\n"Où, ça?", "0"\nb, true, test\n'),
        ("a b.CSV", "\ufeffQuestion;;\r\n\r\nSplit;Answer; Question\r\n;0;Où, ça?\r\ntest;true;b\r\n"),
        ("a.tsv", "question\tanswer\tsplit\nOù, ça?\t0\t\nb\ttrue\ttest"),
    ],
)
def test_every_form_reads_the_same(tmp_path, name, content):
    assert read(tmp_path, name, content) == [("Où, ça?", "0", None), ("b", "true", "test")]


def test_a_cell_may_hold_a_document(tmp_path):
    assert read(tmp_path, "a.csv", f"question,answer\n{'x' * 200_000},1")[0][0] == "x" * 200_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Title\nquestion;reply\na;b", r"no column 'answer'. Rename one of \['question', 'reply'\]"),
        ("a.csv", "", "no column 'question'"),
        ("a.csv", "question,answer,answer\na,b,c", "more than one column 'answer'"),
        ("a.csv", "question,answer\na,b\nc, \n", "line 3: 'answer' is empty"),
        ("a.jsonl", '{"question": "a", "answer": ["b"]}', r"line 1: 'answer' holds \['b'\]"),
        ("a.jsonl", '[{"question": "a", "answer": "b"}]', "line 1 is not a JSON object"),
        ("a.xlsx", "", "must end in one of"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(OptionsError, match=message):
        read(tmp_path, name, content)
