"""Reads SNAP's file format, from a folder or straight out of an archive."""

import hashlib
import json
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from envkit import OptionsError
from wikispeedia.download import GRAPH_ARCHIVE, TEXT_ARCHIVE, download
from wikispeedia.graph import Graph, title_of

MINI = Path(__file__).parent / "mini"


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
            return {path.name: path.read_bytes().decode("utf-8-sig") for glob in patterns for path in source.glob(glob)}
        files = {}
        with tarfile.open(source) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                if member.isfile() and any(map(path.match, patterns)) and (file := archive.extractfile(member)):
                    files[path.name] = file.read().decode("utf-8-sig")
        return files
    except (OSError, EOFError, UnicodeError, tarfile.TarError, zlib.error) as error:
        raise OptionsError(f"env.args.data_dir: cannot read {source}: {error}. Replace it with a good copy.") from error


def _parse_links(files: dict[str, str], source: Path) -> dict[str, list[str]]:
    def rows(name: str) -> Iterator[tuple[int, str]]:
        if name not in files:
            raise OptionsError(f"env.args.data_dir: {source} has no {name}. Replace it with a whole copy.")
        lines = enumerate(map(str.strip, files[name].splitlines()), start=1)
        return ((number, line) for number, line in lines if line and not line.startswith("#"))

    titles = {name: title_of(name) for _, name in rows("articles.tsv")}
    links: dict[str, list[str]] = {title: [] for title in titles.values()}
    for number, line in rows("links.tsv"):
        page, _, link = line.partition("\t")
        if page not in titles or link not in titles:
            raise OptionsError(
                f"env.args.data_dir: line {number} of links.tsv in {source} is {line!r}. "
                "It must be two names from articles.tsv with a tab between them."
            )
        links[titles[page]].append(titles[link])
    return links
