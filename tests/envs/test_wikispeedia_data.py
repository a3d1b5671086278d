import hashlib
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from envkit import OptionsError, Task
from wikispeedia import Wikispeedia, WikispeediaOptions, download
from wikispeedia.download import GRAPH_ARCHIVE, TEXT_ARCHIVE

REAL = Path(__file__).parents[3] / "shared/data/wikispeedia"
needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason=f"SNAP's Wikispeedia archives are not in {REAL}")


def snap(**args: Any) -> Wikispeedia:
    return Wikispeedia(WikispeediaOptions(graph="snap", **args))


@pytest.fixture
def unpacked(tmp_path: Path) -> Path:
    files = {
        "wikispeedia_paths-and-graph/articles.tsv": "\ufeff# Names\r\n\r\nCaf%C3%A9\r\nTea\r\n",
        "wikispeedia_paths-and-graph/links.tsv": "# Links\n\nCaf%C3%A9\tCaf%C3%A9\nCaf%C3%A9\tTea\n",
        "plaintext_articles/Caf%C3%A9.txt": "\nA café serves tea.\n",
        "plaintext_articles/Tea.txt": "A drink.",
    }
    for name, text in files.items():
        path = tmp_path / "unpacked" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return tmp_path / "unpacked"


@pytest.fixture
def packed(tmp_path: Path, unpacked: Path) -> Path:
    (tmp_path / "packed").mkdir()
    for name, folder in ((GRAPH_ARCHIVE, "wikispeedia_paths-and-graph"), (TEXT_ARCHIVE, "plaintext_articles")):
        with tarfile.open(tmp_path / "packed" / name, "w:gz") as archive:
            archive.add(unpacked / folder, folder)
    return tmp_path / "packed"


@pytest.fixture
def mirror(site: Any, packed: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.setenv("ROLLPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "BASE_URL", f"{site.url}/")
    for path in packed.iterdir():
        site.files[f"/{path.name}"] = path.read_bytes()
        monkeypatch.setitem(download.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    return site


def test_pages_with_text_a_self_link_and_a_dead_end(packed: Path) -> None:
    game = snap(data_dir=packed, page="text").start(Task({"source": "Café", "target": "Tea", "distance": 1}))
    assert game.prompt == "Page: Café\nA café serves tea.\nLinks: Tea\nTarget: Tea"
    assert game.click_link("Tea") == "Page: Tea\nA drink.\nLinks: (none)\nTarget: Tea"
    assert sorted(path.name for path in packed.iterdir()) == [TEXT_ARCHIVE, GRAPH_ARCHIVE]


def test_the_hash_follows_the_content_not_the_packing(packed: Path, unpacked: Path) -> None:
    original = snap(data_dir=packed, page="text").provenance()
    assert snap(data_dir=unpacked, page="text").provenance() == original
    (unpacked / "plaintext_articles/Tea.txt").write_text("A leaf.")
    assert snap(data_dir=unpacked, page="text").provenance() != original
    (unpacked / "wikispeedia_paths-and-graph/links.tsv").write_text("Tea\tCaf%C3%A9")
    assert snap(data_dir=unpacked).provenance() != snap(data_dir=packed).provenance()


def test_each_archive_is_downloaded_once_and_only_if_needed(mirror: Any, packed: Path) -> None:
    assert snap().provenance() == snap(data_dir=packed).provenance()
    assert mirror.requests == [f"/{GRAPH_ARCHIVE}"]
    assert snap(page="text").data.texts["Tea"] == "A drink."
    assert mirror.requests == [f"/{GRAPH_ARCHIVE}", f"/{TEXT_ARCHIVE}"]


def test_concurrent_downloads_all_succeed(mirror: Any) -> None:
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: snap().data.graph.titles, range(4))) == [["Café", "Tea"]] * 4


@pytest.mark.parametrize(("served", "message"), [({f"/{GRAPH_ARCHIVE}": b"half"}, "sha256"), ({}, "404")])
def test_a_failed_download_leaves_nothing(mirror: Any, tmp_path: Path, served: dict[str, bytes], message: str) -> None:
    mirror.files = served
    with pytest.raises(OptionsError, match=f"{message}.*env.args.data_dir"):
        snap()
    assert list((tmp_path / "cache/wikispeedia").iterdir()) == []


def test_bad_data_is_refused_with_the_cause(packed: Path, unpacked: Path, tmp_path: Path) -> None:
    with pytest.raises(OptionsError, match=f"has neither {GRAPH_ARCHIVE}"):
        snap(data_dir=tmp_path / "absent")
    with pytest.raises(OptionsError, match="has no path"):
        snap(data_dir=packed, pairs=[["Tea", "Café"]])
    (packed / GRAPH_ARCHIVE).write_bytes((packed / GRAPH_ARCHIVE).read_bytes()[:150])
    with pytest.raises(OptionsError, match="cannot read"):
        snap(data_dir=packed)
    (unpacked / "plaintext_articles/Tea.txt").unlink()
    with pytest.raises(OptionsError, match="no text for 'Tea'"):
        snap(data_dir=unpacked, page="text")
    links = unpacked / "wikispeedia_paths-and-graph/links.tsv"
    links.write_text("# Links\nTea\tMilk\n")
    with pytest.raises(OptionsError, match=r"line 2 of links\.tsv"):
        snap(data_dir=unpacked)
    links.unlink()
    with pytest.raises(OptionsError, match=r"has no links\.tsv"):
        snap(data_dir=unpacked)


@pytest.fixture(scope="module")
def real() -> Wikispeedia:
    return snap(data_dir=REAL, page="text")


@needs_real_data
def test_the_real_graph_has_its_known_shape(real: Wikispeedia) -> None:
    graph = real.data.graph
    degrees = [len(links) for links in graph.links.values()]
    assert (len(degrees), sum(degrees), degrees.count(0), max(degrees)) == (4604, 119_882, 17, 294)
    assert sum(page in links for page, links in graph.links.items()) == 110
    assert len(set(graph.titles).difference(*graph.links.values())) == 469
    both_ways = [
        page for page in graph.titles if None not in (graph.distance(page, "Cat"), graph.distance("Cat", page))
    ]
    assert len(both_ways) == 4051
    pairs = [graph.count_pairs(distance, graph.titles) for distance in range(1, 10)]
    assert pairs[:6] == [119_772, 2_977_875, 9_675_454, 4_821_269, 836_526, 142_199]
    assert sum(pairs[6:]) == 15_140
    assert 4604 * 4603 - sum(pairs) == 2_603_977


@needs_real_data
@pytest.mark.parametrize("split", ["train", "eval"])
def test_real_tasks_are_solved_in_their_distance(real: Wikispeedia, split: Any) -> None:
    tasks = real.tasks(split, 400, 0)
    assert [task.data["distance"] for task in tasks] == [3, 4, 5, 6] * 100
    for task in tasks:
        game = real.start(task)
        for step in game.solution():
            assert game.click_link(step.arguments["article"].lower()).endswith(f"Target: {task.data['target']}")
        assert game.score().metrics == {"clicks": task.data["distance"], "invalid_clicks": 0, "path_efficiency": 1}
