"""What can be worked out for a folder from before `run.json` and `metrics.jsonl`."""

from itertools import groupby

from rollproof.episode import TrainEpisode, Update
from rollproof.report.metrics import episode_metrics, training_metrics
from rollproof.report.tracking.client import digest
from rollproof.report.tracking.record import Point, Record
from rollproof.store.stored_run import StoredRun


def record_of(run: StoredRun) -> Record:
    config, summary = run.config, run.summary or {}
    times = [
        file.stat().st_mtime for file in [run.folder / "config.yaml", *run.files(), *run.folder.glob("summary.json")]
    ]
    return Record(
        id=summary.get("mlflow_run_id") or digest(config, run.folder, times),
        name=run.folder.name,
        experiment=config["run"]["experiment"],
        tags={
            "flow": "smoke" if "model" in config["pins"] or run.files("train", "eval") else "audit",
            "env": config["env"]["name"],
            "harness": config["harness"]["name"],
        },
        status="FINISHED" if summary else "FAILED" if (run.folder / "logs" / "error.log").exists() else "KILLED",
        started=min(*times, max(times) - summary.get("metrics", {}).get("time/total", 0)),
        ended=max(times),
    )


def metrics_of(run: StoredRun) -> list[Point]:
    """Each step's from its episodes. Of the rest, such as the loss, the summary has the last value."""
    values: dict[tuple[str, int], float] = {}
    last_steps = {f"warmup/{name}": run.config["warmup"]["steps"] for name in Update.__dataclass_fields__}
    for (stage, step), group in groupby(run.episodes("train", "eval"), lambda e: (e.stage, e.step)):
        episodes = list(group)
        trained = [episode for episode in episodes if isinstance(episode, TrainEpisode)]
        metrics = episode_metrics(episodes) | (training_metrics(trained) if trained else {})
        values |= {(f"{stage}/{name}", step): value for name, value in metrics.items()}
        last_steps[stage] = step
    known = {name for name, _ in values}
    for name, value in (run.summary or {}).get("metrics", {}).items():
        if name not in known and value is not None:
            values[name, last_steps.get(name, last_steps.get(name.partition("/")[0], 0))] = value
    return [Point(name=name, value=value, step=step, time=None) for (name, step), value in values.items()]
