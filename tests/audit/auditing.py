"""Audits an environment that is really installed, in its real process."""

from dataclasses import dataclass
from pathlib import Path

from rollproof import pins
from rollproof.audit import NAMES
from rollproof.audit.run import audit
from rollproof.config import Settings
from rollproof.envhost.client import Environment
from rollproof.store.files import read_episodes

PLANTED = {"name": "planted", "entry": "planted:Planted", "path": str(Path(__file__).with_name("planted"))}


def planted(variant, **sections):
    small = {"audit": {"tasks": 2}, "sampling": {"max_tokens": 64}, "limits": {"turns": 6, "context_tokens": 1024}}
    return Settings.model_validate({"env": PLANTED | {"args": {"variant": variant}}} | small | sections)


def only(*names):
    """Settings for `checks` that waive the rest."""
    return {"waive": {name: "not under test" for name in NAMES if name not in names}}


def host(settings, folder):
    return Environment(settings.env, pins.install(pins.resolve(settings.env)).python, folder / "environment.log")


@dataclass
class Audited:
    findings: dict
    folder: Path

    def __getitem__(self, name):
        return self.findings[name]

    def named(self, *statuses):
        return [name for name, finding in self.findings.items() if finding.status in statuses]

    @property
    def episodes(self):
        episodes = read_episodes(self.folder / "episodes" / "audit")
        by_id = {episode.episode_id: episode for episode in episodes}
        assert len(by_id) == len(episodes)
        return by_id


async def audited(settings, renderer, folder):
    folder.mkdir(exist_ok=True)
    environment = host(settings, folder)
    try:
        tasks = {split: await environment.tasks(split, 4, settings.run.seed) for split in ("train", "eval")}
        results = await audit(settings, environment, tasks, renderer, folder)
    finally:
        await environment.close()
    assert [(result.name, result.scope) for result in results] == [(name, "any_trainer") for name in NAMES]
    for result in results:
        print(result.name, result.finding.status, result.finding.detail)
    return Audited({result.name: result.finding for result in results}, folder)
