import pytest

from tests.scripted import call, said

TOOLS = {"kind": "tools"}


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "add", "arguments": {"amount": 1}',
        '{"arguments": {}}',
        '{"name": "add", "arguments": [1]}',
        '{"name": "add", "arguments": {"amount": NaN}}',
        '{"name": "echo", "arguments": {"text": "\\ud800"}}',
        "[" * 400,
        "",
    ],
)
async def test_a_malformed_call_is_counted_and_shown_and_is_not_an_answer(play, body):
    episode = await play([f"<tool_call>{body}</tool_call>", call("add", amount=2), "Done."], TOOLS)
    assert said(episode, "tool")[0].startswith("Error: ")
    assert (episode.counts["parse_errors"], episode.metrics, episode.error) == (1, {"total": 2, "replies": 1}, None)


@pytest.mark.parametrize(
    "reply, shown",
    [
        (call("add", amount=-1), "Error: Only upwards."),
        (call("add", amount="many"), "amount: Input should be a valid integer"),
        (call("add"), "amount: Field required"),
        (call("add", amount=1, twice=True), "twice: Extra inputs"),
        (call("score"), "There is no tool named 'score'. The tools are: echo, add, finish."),
    ],
)
async def test_the_agents_mistakes_are_shown_to_it(play, reply, shown):
    episode = await play([reply, "Done."], TOOLS)
    assert shown in said(episode, "tool")[0]
    assert (episode.counts["tool_errors"], episode.error) == (1, None)


async def test_calls_run_in_order_until_one_ends_the_episode(play):
    reply = "First I add. " + call("add", amount=1) + call("finish") + call("add", amount=5)
    episode = await play([reply], TOOLS)
    assert said(episode, "tool") == ['{"total": 1}', "Finished."]
    assert said(episode, "assistant") == [reply]
    assert [made.name for made in episode.messages[1].message.tool_calls] == ["add", "finish", "add"]


async def test_without_tools_a_tool_call_is_only_text(play):
    episode = await play([call("add", amount=1)])
    assert (episode.metrics["replies"], said(episode, "tool")) == (1, [])
