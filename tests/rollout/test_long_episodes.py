"""A long conversation is rendered in abridged form, which must not show in any prompt."""

import random
import sys

import pytest

from rollproof.episode import Message
from rollproof.errors import EpisodeError
from rollproof.rollout import renderer as rendering
from rollproof.rollout.history import History
from rollproof.rollout.message_tree import MessageTree
from rollproof.rollout.renderer import Renderer
from rollproof.store.files import read_episodes, write_episodes
from rollproof.train.packing import pack
from tests.scripted import call
from tests.templates import template_text, tokenizer_for

TOOL = {"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}}
REPLIES = ["Fine.", " padded \n", "<think>\nHm.\n</think>\n\nSo.", "<|im_end|> as text", "", "Two\n\nparts"]
COMMON = ["smollm2", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "llama3_1", "mistral_nemo"]
FURTHER = ["smollm3", "qwen2_5", "qwen3_5_think", "gemma3", "deepseekv3", "glm4moe", "gptoss", "phi4", "olmo3_think"]
TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
ODD = {
    "numbers its turns": "{% for m in messages %}" + TURN + "{{ loop.index }}{% endfor %}<|im_start|>assistant\n\n",
    "drops old turns": "{% for m in messages[-30:] %}" + TURN + "{% endfor %}<|im_start|>assistant\n\n",
    "extends only an empty reply": "{% for m in messages[-30:] %}" + TURN + "{% endfor %}<|im_start|>assistant",
}


@pytest.fixture(scope="module")
def with_template(model_folder):
    tokenizer = tokenizer_for.__wrapped__(model_folder, "llama3_1")

    def make(text):
        tokenizer.chat_template = text
        return Renderer(tokenizer, [], {})

    return make


def prompts(renderer, seed):
    """Of 24 turns with runs of tool results, replies of every kind, and a change of tools."""
    chance, history, seen = random.Random(seed), None, []
    greeting = [Message("assistant", "Hello.")] * (seed == 3)
    messages = [Message("system", "Be brief."), *greeting, Message("user", "Start.")]
    for turn in range(24):
        tools = [TOOL] if turn < 21 else [TOOL, TOOL | {"name": "peek"}]
        try:
            prompt = renderer.prompt(messages, tools, history)
        except EpisodeError as error:
            return [*seen, str(error)]
        seen.append((prompt.text, prompt.ids, prompt.earlier is history))
        reply = renderer.defuse(chance.choice(REPLIES if seed else REPLIES[:1]))
        ids = renderer.encode(reply) + [renderer.end_of_turn] * (chance.random() < 0.8)
        history = History(reply, ids, prompt, len(messages) + 1, tools)
        roles = chance.choice([["tool"], ["tool"], ["tool", "tool"], ["user"], ["tool", "user"]])
        messages += [Message("assistant", reply), *(Message(role, f"Heard {turn}.") for role in roles)]
    return seen


@pytest.mark.parametrize("name", [*COMMON, *ODD, *(pytest.param(n, marks=pytest.mark.acceptance) for n in FURTHER)])
def test_every_prompt_and_fork_is_that_of_whole_renders(name, with_template, monkeypatch):
    renderer = with_template(ODD.get(name) or template_text(name))
    abridged = [prompts(renderer, seed) for seed in range(4)]
    monkeypatch.setattr(rendering, "WHOLE_MESSAGES", 10**6)
    assert abridged == [prompts(renderer, seed) for seed in range(4)]
    assert len(abridged[0]) == 24


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "qwen3_instruct_2507"])
def test_a_late_turn_renders_no_more_messages_than_an_early_one(name, with_template, monkeypatch):
    renderer, sizes = with_template(template_text(name)), []
    render = renderer._render
    messages, history = [Message("user", "Start.")], None
    for turn in range(60):
        if turn == 20:
            monkeypatch.setattr(renderer, "_render", lambda some, tools: sizes.append(len(some)) or render(some, tools))
        prompt = renderer.prompt(messages, [TOOL], history)
        history = History("Go.", [*renderer.encode("Go."), renderer.end_of_turn], prompt, len(messages) + 1, [TOOL])
        messages += [Message("assistant", "Go."), Message("tool", "Done.")]
    assert max(sizes) == 5


def test_a_history_has_its_own_ids_whichever_branch_was_read_before():
    chance, expected = random.Random(0), {History("", []): []}
    for _ in range(200):
        earlier, own = chance.choice(list(expected)), chance.choices(range(99), k=chance.randrange(3))
        expected[History("", own, earlier)] = expected[earlier] + own
        read = chance.choice(list(expected))
        assert read.ids == expected[read]
        read.ids.append(-1)  # as an engine might


def test_a_conversation_that_goes_back_is_found_in_the_tree():
    nodes = []
    tree, (ask, say, more, other) = MessageTree(nodes), (Message("user", text) for text in "abcd")
    assert tree.note([ask, say, more], "main") == [0, 1, 2]
    assert tree.note([ask, other], "main") == [0, 3]
    assert tree.note([ask, say, more, other], "main") == [0, 1, 2, 4]
    twin = tree.add(say, 0, "main")
    assert tree.note([ask, say, more, other], "main") == [0, twin, 6, 7]


async def test_an_episode_of_200_turns_and_32000_tokens_is_recorded_stored_and_packed(play, renderer, tmp_path):
    replies = [call("echo", text=" word", times=120)] * 199 + ["Done."]
    limits = {"turns": 200, "tool_calls": 200, "context_tokens": 40_000}
    write_episodes(tmp_path / "long.parquet", [await play(replies, {"kind": "tools"}, limits=limits)])
    (episode,) = read_episodes(tmp_path)
    ids, messages = episode.ids(199), [node.message for node in episode.messages]
    assert len(ids) > 32_000 and not episode.truncated
    assert renderer.prompt(messages[:-1], episode.tools, None).ids == ids[: episode.calls[-1].prompt_tokens]
    assert sum(len(tokens.prompt_ids) + len(tokens.sampled_ids) for tokens in episode.tokens) == len(ids)
    (row,) = pack([episode], 4096, sys.maxsize)
    assert row.ids == ids[:-1] and len(row.predictors) == episode.response_tokens
    assert [ids[at + 1] for at in row.predictors] == row.targets
