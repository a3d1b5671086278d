"""A run's episodes as JSON lines, for other tools."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import to_json

from rollproof.episode import Episode, TrainEpisode
from rollproof.errors import ConfigError
from rollproof.report.chat_format import Json, chat_messages, chat_tools
from rollproof.report.export_atif import Trajectories
from rollproof.store.stored_run import StoredRun
from rollproof.transcript import conversations

DEFAULT_STAGES = ("eval_before", "train", "eval")
_SCRIPTED_STAGES = ("warmup", "audit")
_FACTS = ("episode_id", "task_id", "task", "stage", "step", "group", "reward", "error", "truncated", "truncation_cause")
_NUMBERS = ("prompt_tokens", "response_tokens", "seconds", "metrics", "counts")


def select(run: StoredRun, stages: Sequence[str] = ()) -> Iterator[Episode]:
    """Refuses at once a stage that the run lacks, and then reads a file at a time."""
    present = run.stages()
    wanted = stages or [stage for stage in DEFAULT_STAGES if stage in present] or DEFAULT_STAGES[-1:]
    if missing := [stage for stage in wanted if stage not in present]:
        raise ConfigError(f"{run.folder} has no {missing[0]} episodes. Its stages: {', '.join(present) or 'none'}.")
    return (episode for episode in run.episodes() if episode.stage in wanted)


def atif(run: StoredRun, episode: Episode) -> Iterator[Json]:
    """One trajectory."""
    version = run.config.get("pins", {}).get("packages", {}).get("rollproof", "unknown")
    agent = {"name": f"rollproof-{run.config['harness']['name']}", "version": version}
    if episode.stage not in _SCRIPTED_STAGES:
        agent["model_name"] = run.config["model"]["name"]
    yield Trajectories(episode, run.folder.name, agent).root(_facts(run, episode))


def chat(run: StoredRun, episode: Episode) -> Iterator[Json]:
    """A record for each conversation. An episode that has none gets one without messages."""
    tools, cut = chat_tools(episode), {call.message for call in episode.calls if call.finish == "length"}
    for number, path in enumerate(conversations(episode) or [[]]):
        replies = [index for index in path if episode.messages[index].message.role == "assistant"]
        place = {
            "conversation": number,
            "agent": episode.messages[path[0]].agent if path else "main",
            "cut_replies": [reply for reply, index in enumerate(replies) if index in cut],
        }
        metadata = _facts(run, episode) | place
        yield {"messages": chat_messages(episode, path), **({"tools": tools} if tools else {}), "metadata": metadata}


FORMATS = {"atif": atif, "chat": chat}


def lines(run: StoredRun, episodes: Iterable[Episode], form: str) -> Iterator[bytes]:
    for episode in episodes:
        for record in FORMATS[form](run, episode):
            yield to_json(record, inf_nan_mode="strings") + b"\n"  # JSON has no NaN, and ATIF no null logprob


def _facts(run: StoredRun, episode: Episode) -> Json:
    training = ("train_reward", "advantage") if isinstance(episode, TrainEpisode) else ()
    facts = {name: getattr(episode, name) for name in (*_FACTS, *training, *_NUMBERS)}
    return {"run": run.folder.name, "env": run.config["env"]["name"], **facts}
