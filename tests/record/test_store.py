import asyncio
import dataclasses
from pathlib import Path

import pandera.errors
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollproof.episode import EvalEpisode, Message, Node, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.store import batch as batches
from rollproof.store.files import read_episodes, write_episodes
from tests.scripted import call, words
from tests.tiny import episode


@pytest.mark.parametrize("mode", [TrainEpisode, EvalEpisode])
async def test_episodes_come_back_as_they_were_written(play, tmp_path, mode):
    replies = [call("echo", text="é\n\0<b>") + "<tool_call>{", words(99), "Done."]
    whole = await play(replies, {"kind": "tools"}, mode=mode, sampling={"max_tokens": 60})
    failed = dataclasses.replace(await play([EpisodeError("down")], mode=mode), episode_id="other")
    write_episodes(tmp_path / "a.parquet", [whole, failed])
    assert read_episodes(tmp_path) == [whole, failed]
    assert whole.truncated and [file.name for file in tmp_path.glob("*a.parquet*")] == ["a.parquet"]


def unflagged():
    cut = episode(([1], [2]), reward=1.0)
    cut.calls[0].finish = "length"
    return [cut]


def short_of_logprobs():
    short = episode(([1], [2, 3]), reward=1.0)
    short.tokens[0].logprobs.pop()
    return [short]


@pytest.mark.parametrize(
    "episodes",
    [
        [episode()],
        [episode(reward=1.0, error="both")],
        [episode(reward=float("nan"))],
        [episode(reward=float("inf"))],
        [episode(error="x", advantage=0.5)],
        [episode(reward=1.0, causes=["boredom"])],
        [episode(reward=1.0), episode(reward=0.0)],
        unflagged(),
        short_of_logprobs(),
    ],
)
def test_a_record_that_contradicts_itself_is_not_written_over_a_good_one(tmp_path, episodes):
    write_episodes(file := tmp_path / "a.parquet", good := [episode(([1], [2]), reward=1.0)])
    with pytest.raises((pandera.errors.SchemaError, pandera.errors.SchemaErrors)):
        write_episodes(file, episodes)
    assert read_episodes(file) == good


def test_reading_validates_too(tmp_path):
    write_episodes(file := tmp_path / "a.parquet", [episode(reward=1.0, causes=["turns"])])
    table = pq.read_table(file)
    pq.write_table(table.set_column(table.column_names.index("truncated"), "truncated", pa.array([False])), file)
    with pytest.raises(pandera.errors.SchemaError, match="a truncation has a cause"):
        read_episodes(file)
    pq.write_table(table.replace_schema_metadata({"rollproof.format_version": "99"}), file)
    with pytest.raises(ValueError, match="format version 99"):
        read_episodes(file)


async def test_a_batch_keeps_each_finished_episode_once_when_its_work_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FILE_EPISODES", 4)
    monkeypatch.setattr(batches, "FLUSH_SECONDS", 0.01)
    batch = batches.Batch(tmp_path, "train", 1)

    async def work():
        for number in range(10):
            batch.episodes.append(episode(reward=1.0, name=str(number)))
            await asyncio.sleep(0.02 * (number % 3 == 0 and number < 9))
        raise OSError("broke")

    with pytest.raises(OSError, match="broke"):
        await batch.fill(work())
    assert [each.episode_id for each in read_episodes(tmp_path / "episodes/train")] == list("0123456789")
    batch.episodes[0].advantage = 0.5
    batch.save(changed=True)
    assert read_episodes(tmp_path / "episodes/train") == batch.episodes


@pytest.mark.parametrize("store, mode", [("train", TrainEpisode), ("eval", EvalEpisode)])
def test_files_of_format_1_still_open_whole(renderer, store, mode):
    """Two episodes of a real run. These files are never regenerated."""
    won, lost = read_episodes(Path(__file__).with_name("format_1") / f"{store}.parquet")
    assert (type(won), won.reward, len(won.calls), lost.reward, lost.truncation_cause) == (mode, 1, 2, 0, "turns")
    reply = won.messages[won.calls[1].message].message.content
    assert won.task["target"] in reply
    if mode is TrainEpisode:
        assert renderer.decode(won.ids(1)).endswith(f"{reply}<|im_end|>")


@pytest.mark.parametrize("kind", [batches.Batch, batches.Stream])
def test_a_file_of_long_episodes_is_closed_early_and_not_written_again(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(batches, "FILE_CHARS", 100)
    batch, first = kind(tmp_path, "train", 1), tmp_path / "episodes/train/00001-train-0000.parquet"
    for number in range(5):
        batch.episodes.append(episode(reward=1.0, name=str(number)))
        batch.episodes[-1].messages = [Node(Message("user", "x" * 60), None, "main")]
        batch.save()
        if number == 1:
            closed = first.stat().st_mtime_ns
    stored = [[each.episode_id for each in read_episodes(file)] for file in sorted(first.parent.iterdir())]
    assert stored == [["0", "1"], ["2", "3"], ["4"]] and first.stat().st_mtime_ns == closed
