"""Run folders around given episodes."""

import json
from itertools import groupby

import yaml

from rollproof import load_run
from rollproof.config import Settings
from rollproof.episode import TrainEpisode
from rollproof.store.files import write_episodes
from tests.scripted import TOYBOX


def store(folder, episodes, checks=(), verdict="pass", pins=None, **sections):
    metrics = {}
    for stage, some in groupby(episodes, lambda episode: episode.stage):
        some = list(some)
        kind = stage if isinstance(some[0], TrainEpisode) else "eval"
        write_episodes(folder / "episodes" / kind / f"{some[0].step:05}-{stage}-0000.parquet", some)
        metrics[f"{stage}/episodes"] = len(some)
    folder.mkdir(exist_ok=True)
    settings = Settings.model_validate({"env": TOYBOX, "run": {"dir": str(folder)}, **sections})
    (folder / "config.yaml").write_text(yaml.safe_dump(settings.model_dump() | {"pins": pins or {}}))
    if verdict:
        listed = [{"name": name, "status": status} for name, status in dict(checks).items()]
        (folder / "summary.json").write_text(json.dumps({"verdict": verdict, "checks": listed, "metrics": metrics}))
    return load_run(folder)
