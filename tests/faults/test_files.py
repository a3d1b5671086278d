"""Each kind of file that users write: as editors save it, and past its size limit."""

import shutil
import tarfile
import unicodedata
from pathlib import Path

import pytest

from envkit import OptionsError, read_rows
from flows.launch.compose import compose
from flows.launch.sweeps import read_sweep
from rollproof.errors import ConfigError
from rollproof.importing import files
from rollproof.paths import SHIPPED
from terminal_bench.folder import TaskFolder, UnusableError, read_config
from wikispeedia import data

GRAPH, HARBOR = "wikispeedia_paths-and-graph", SHIPPED / "envs/terminal-bench/terminal_bench/tasks/count-errors"
MIB = 2**20


def rows(file):
    return [row.text("réponse") for row in read_rows(file, ["réponse"])]


def experiment(_file):
    return compose(["hardware=cpu", "env=mine"]).run.experiment


def harbor(file):
    task = TaskFolder.read(file.parent, read_config(file.parent))
    return task.instruction if file.suffix == ".md" else task.config.environment.workdir


def wiki(_file):
    loaded = data.load(Path.cwd(), with_texts=True)
    return loaded.graph.links["Café"], loaded.texts["Tea"]


PAGES = ["Tea"], "Thé\nvert"
# By name: its content, its reader, what that gives, and its limit.
FILES = {
    "tasks.jsonl": ('{"réponse": "là"}\n{"réponse": "b"}\n', rows, ["là", "b"], 1024 * MIB),
    "tasks.csv": ("id,réponse\n1,là\n2,b\n", rows, ["là", "b"], 1024 * MIB),
    "tasks.txt": ("là\nb\n", rows, ["là", "b"], 1024 * MIB),
    "conf/env/mine.yaml": ("defaults:\n- reverse-text\n", experiment, "été", MIB),
    "conf/preset/cpu/mine.yaml": ("# @package _global_\nrun:\n  experiment: été\n", experiment, "été", MIB),
    "conf/sweep/mine.yaml": ("experiment: été\n", lambda _: read_sweep("mine").experiment, "été", MIB),
    "rl.toml": (
        '[model]\nname = "modèle"\n[[orchestrator.env]]\nid = "capitals"\n',
        lambda file: files.read(file, None, None).model["name"],
        "modèle",
        MIB,
    ),
    "task/task.toml": ('[environment]\nworkdir = "/été"\n', harbor, "/été", MIB),
    "task/instruction.md": ("Compte\nà dix.\n", harbor, "Compte\nà dix.", MIB),
    f"{GRAPH}/articles.tsv": ("# Names\nCafé\nTea\n", wiki, PAGES, 256 * MIB),
    f"{GRAPH}/links.tsv": ("Café \tTea\n", wiki, PAGES, 256 * MIB),
    "plaintext_articles/Tea.txt": ("Thé\nvert\n", wiki, PAGES, 256 * MIB),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(HARBOR, (folder := tmp_path / "mes tâches (2)") / "task")
    for name, (content, *_) in (FILES | {"plaintext_articles/Café.txt": ("Noir.",)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("name", FILES)
def test_as_people_save_it_it_reads_as_the_clean_one(folder, name):
    content, read, expected, _ = FILES[name]
    forms = [content, "\ufeff" + content.replace("\n", "\r\n"), f"\n{content}\n  \n", content.rstrip()]
    forms += [f"# Mine.\n---\n{content}"] * name.endswith(".yaml")
    forms += [unicodedata.normalize("NFD", content)] * (read in (rows, wiki))
    for form in forms:
        (folder / name).write_bytes(form.encode())
        assert read(folder / name) == expected, form


@pytest.mark.parametrize("name", FILES)
def test_past_its_limit_it_is_refused_unread(folder, name):
    _, read, _, limit = FILES[name]
    with (folder / name).open("wb") as file:
        file.write(b"\xff")  # which any reading would refuse in other words
        file.truncate(limit + 1)
    with pytest.raises((ConfigError, OptionsError, UnusableError), match=f"over.* {limit // MIB} MiB"):
        read(folder / name)


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.csv", "tasks.txt"])
def test_a_line_has_a_limit_even_where_the_file_has_none(folder, name):
    with (folder / name).open("ab") as file:
        file.truncate(4096 * MIB)
    with pytest.raises(OptionsError, match=r"line [34] is over the limit of 16,777,216 characters"):
        list(read_rows(folder / name, ["réponse"], max_bytes=None))


def test_an_archive_is_measured_unpacked_and_a_graph_by_its_articles(folder):
    (folder / GRAPH / "articles.tsv").write_text("\n".join(map(str, range(20_001))))
    with pytest.raises(OptionsError, match="over 20,000 articles"):
        data.load(folder, with_texts=False)
    member = tarfile.TarInfo("links.tsv")
    member.size = 256 * MIB + 1
    (folder / "task" / f"{GRAPH}.tar.gz").write_bytes(member.tobuf())
    with pytest.raises(OptionsError, match="over 256 MiB"):
        data.load(folder / "task", with_texts=False)


def test_an_option_with_another_ending_is_pointed_out(folder):
    (folder / "conf/env/mine.yaml").rename(folder / "conf/env/mine.yml")
    with pytest.raises(ConfigError, match=r"Rename conf/env/mine\.yml to end in \.yaml"):
        experiment(None)
