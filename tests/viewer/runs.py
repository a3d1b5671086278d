"""Run folders around episodes that the real recorder made."""

import itertools
import json

import yaml

from rollproof import load_run
from rollproof.config import Settings
from rollproof.store.batch import Batch
from tests.scripted import TOYBOX

HOSTILE = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1><!--\"'&amp;{{7*7}}"


def named(episode, name, **changes):
    vars(episode).update(episode_id=name, **changes)
    return episode


def store(folder, episodes, renderer=None, summary=None, **sections):
    """`renderer` gives the run its tokenizer, and says how its tools were declared."""
    folder.mkdir(parents=True, exist_ok=True)
    config = Settings.model_validate({"env": TOYBOX, **sections}).model_dump()
    if renderer:
        (folder / "tokenizer.json").write_text(renderer.tokenizer_json())
        config["pins"] = {"model": {"tools_declared_by": "template" if renderer.native_tools else "system prompt"}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    if summary:
        (folder / "summary.json").write_text(json.dumps({"verdict": "fail", "checks": [], "metrics": {}, **summary}))
    for (stage, step), some in itertools.groupby(episodes, lambda episode: (episode.stage, episode.step)):
        batch = Batch(folder, stage, step)
        batch.episodes += some
        batch.save()
    return load_run(folder)


def failed_at(episode_id, call=None, token=None, **fields):
    place = {"episode_id": episode_id, "call": call, "token": token}
    return {"name": "tokens_intact", "scope": "rollproof", "status": "fail", "summary": "No", "place": place, **fields}
