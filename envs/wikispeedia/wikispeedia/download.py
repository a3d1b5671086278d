"""SNAP's official archives, fetched once into the cache."""

import hashlib
import os
import shutil
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from envkit import OptionsError

BASE_URL = "https://snap.stanford.edu/data/wikispeedia/"
GRAPH_ARCHIVE = "wikispeedia_paths-and-graph.tar.gz"
TEXT_ARCHIVE = "wikispeedia_articles_plaintext.tar.gz"
SHA256 = {
    GRAPH_ARCHIVE: "97697096f5d2dcb77aa69e3992305c6c561de89edb9fb10b5ad9feaf8ba534d5",
    TEXT_ARCHIVE: "8e43d12822d05746a59f7de8987ffd6eafa57d248303d1c02cfe85b519359dc1",
}


def download(archive: str) -> Path:
    """Only a whole, checked file ever gets the archive's name, so concurrent and interrupted runs are safe."""
    path = Path(os.environ.get("ROLLPROOF_CACHE") or "~/.cache/rollproof").expanduser() / "wikispeedia" / archive
    if path.exists():
        return path
    url = BASE_URL + archive
    advice = "Put the archive in a folder and set env.args.data_dir to it, or set env.args.graph=mini."
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, archive)
        try:
            with urlopen(url, timeout=30) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise OptionsError(f"Could not download {url}: {error}. {advice}") from error
        digest = hashlib.sha256(partial.read_bytes()).hexdigest()
        if digest != SHA256[archive]:
            raise OptionsError(f"{url} arrived with sha256 {digest}, not {SHA256[archive]}. {advice}")
        partial.replace(path)
    return path
