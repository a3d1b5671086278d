"""A data set on the Hugging Face hub, as plain files."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import dataset_info, hf_hub_download

from envkit import OptionsError
from envkit.rows import READERS


def dataset_files(dataset: str, revision: str | None, pattern: str) -> tuple[str, Iterator[Path]]:
    """The commit, and its matching files. Each downloads only when reached, since a data set can be terabytes."""
    try:
        info = dataset_info(dataset, revision=revision)
    except Exception as error:  # Connection errors come from whichever HTTP library this client version uses.
        raise OptionsError(
            f"env.args.dataset: cannot open {dataset!r}: {error}\n"
            "Check the name, env.args.revision and HF_TOKEN, or download a file and name it in env.args.file alone."
        ) from error
    names = sorted(file.rfilename for file in info.siblings or () if Path(file.rfilename).suffix.lower() in READERS)
    matches = [name for name in names if fnmatchcase(name, pattern)]
    if not matches:
        advice = (
            f"Set env.args.file to a pattern or a name, such as {', '.join(names[:5])}."
            if names
            else "Try its Parquet copy: env.args.revision=refs/convert/parquet."
        )
        raise OptionsError(f"{dataset} has no readable file that matches {pattern!r}. {advice}")
    paths = (Path(hf_hub_download(dataset, name, repo_type="dataset", revision=info.sha)) for name in matches)
    return str(info.sha), paths
