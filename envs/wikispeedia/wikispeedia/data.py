"""Reads SNAP's file format, from a folder or straight out of an archive."""

import hashlib
import io
import json
import tarfile
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from envkit import OptionsError
from wikispeedia.download import GRAPH_ARCHIVE, TEXT_ARCHIVE, download
from wikispeedia.graph import Graph, title_of

MINI = Path(__file__).parent / "mini"
MAX_BYTES = 256 * 2**20
MAX_ARTICLES = 20_000
"""The distances take memory by its square."""


@dataclass(frozen=True)
class Data:
    graph: Graph
    texts: dict[str, str]
    """By title. Empty unless asked for."""
    sha256: str
    """Of the content, so it is the same for a download, a repacked archive and an unpacked folder."""


def load(folder: Path | None, with_texts: bool) -> Data:
    """Without a folder, the official archives are downloaded."""
    source = _locate(folder, GRAPH_ARCHIVE, "wikispeedia_paths-and-graph")
    links = _parse_links(_read(source, "articles.tsv", "links.tsv"), source)
    digest = hashlib.sha256(json.dumps(links, sort_keys=True).encode())
    texts = {}
    if with_texts:
        source = _locate(folder, TEXT_ARCHIVE, "plaintext_articles")
        texts = {title_of(name.removesuffix(".txt")): text.strip() for name, text in _read(source, "*.txt").items()}
        for title in sorted(links):
            if title not in texts:
                raise OptionsError(f"env.args.data_dir: {source} has no text for {title!r}. Set env.args.page=links.")
            digest.update(texts[title].encode() + b"\0")
    return Data(Graph(links), texts, digest.hexdigest())


def _locate(folder: Path | None, archive: str, unpacked: str) -> Path:
    if folder is None:
        return download(archive)
    if (folder / unpacked).is_dir():
        return folder / unpacked
    if (folder / archive).is_file():
        return folder / archive
    raise OptionsError(
        f"env.args.data_dir: {folder.absolute()} has neither {archive} nor {unpacked}/. "
        "Name the folder that holds one of them, or set it to null to download the data."
    )


def _read(source: Path, *patterns: str) -> dict[str, str]:
    """File name to text. An archive's members are only read: nothing is extracted to disk."""
    try:
        if source.is_dir():
            paths = [path for glob in patterns for path in source.glob(glob)]
            _ensure_small(source, sum(path.stat().st_size for path in paths))
            return {path.name: _text(path.open("rb")) for path in paths}
        files, size = {}, 0
        with tarfile.open(source) as archive:
            for member in archive:
                path, size = PurePosixPath(member.name), size + member.size
                _ensure_small(source, size)
                if member.isfile() and any(map(path.match, patterns)) and (file := archive.extractfile(member)):
                    files[path.name] = _text(file)
        return files
    except (OSError, EOFError, UnicodeError, tarfile.TarError, zlib.error) as error:
        raise OptionsError(f"env.args.data_dir: cannot read {source}: {error}. Replace it with a good copy.") from error


def _ensure_small(source: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise OptionsError(f"env.args.data_dir: {source} holds over {MAX_BYTES >> 20} MiB, which is the limit.")


def _text(file: IO[bytes]) -> str:
    with io.TextIOWrapper(file, "utf-8-sig") as text:
        return unicodedata.normalize("NFC", text.read())


def _parse_links(files: dict[str, str], source: Path) -> dict[str, list[str]]:
    def rows(name: str) -> Iterator[tuple[int, str]]:
        if name not in files:
            raise OptionsError(f"env.args.data_dir: {source} has no {name}. Replace it with a whole copy.")
        lines = enumerate(map(str.strip, files[name].splitlines()), start=1)
        return ((number, line) for number, line in lines if line and not line.startswith("#"))

    titles = {name: title_of(name) for _, name in rows("articles.tsv")}
    if len(titles) > MAX_ARTICLES:
        raise OptionsError(f"env.args.data_dir: {source} has over {MAX_ARTICLES:,} articles, which is the limit.")
    links: dict[str, list[str]] = {title: [] for title in titles.values()}
    for number, line in rows("links.tsv"):
        page, _, link = map(str.strip, line.partition("\t"))
        if page not in titles or link not in titles:
            raise OptionsError(
                f"env.args.data_dir: line {number} of links.tsv in {source} is {line!r}. "
                "It must be two names from articles.tsv with a tab between them."
            )
        links[titles[page]].append(titles[link])
    return links
