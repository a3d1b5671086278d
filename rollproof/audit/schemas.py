"""Tools must be declarable to a model, and callable from the rlm harness's REPL."""

import keyword
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator

from rollproof.audit import agents
from rollproof.audit.bench import Bench
from rollproof.audit.take import Take
from rollproof.audit.wording import brief, named, unless_errors
from rollproof.checks.finding import Finding
from rollproof.harness.rlm import OWN_NAMES

NO_TOOLS = Finding("not_applicable", "The environment has no tools")
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


async def offered_tools(bench: Bench) -> list[tuple[dict[str, Any], Take]]:
    """Each distinct tool, with the first episode that offered it."""
    tools: dict[str, tuple[dict[str, Any], Take]] = {}
    for take in await agents.idle(bench):
        for tool in take.opening["tools"]:
            tools.setdefault(repr(tool), (tool, take))
    return list(tools.values())


async def unless_unopened(bench: Bench, passed: Finding) -> Finding:
    """A session that did not start may have other tools."""
    takes = await agents.idle(bench)
    return unless_errors([take for take in takes if take.raised_in == "start" or not take.episode.error], passed)


async def tool_schemas(bench: Bench) -> Finding:
    tools = await offered_tools(bench)
    if problems := [(tool, take, problem) for tool, take in tools for problem in _problems(tool, bench.harnesses)]:
        tool, take, (problem, cause, fix) = problems[0]
        summary = f"Tool {tool['name']!r} of {named(take.task)} {problem} ({len(problems)} found; none is allowed)"
        return Finding("fail", summary, len(problems), 0, take.place, cause, fix)
    passed = Finding("pass", f"{len(tools)} of {len(tools)} tools have a valid name and schema", 0, 0)
    return await unless_unopened(bench, passed if tools else NO_TOOLS)


def _problems(tool: dict[str, Any], harnesses: list[str]) -> Iterator[tuple[str, str, str]]:
    name, narrow = tool["name"], "or, if you never use rlm, set audit.harnesses=[default]"
    if "rlm" in harnesses and (not name.isidentifier() or keyword.iskeyword(name)):
        yield "cannot be a Python function", "the rlm harness calls tools from Python", f"rename it {narrow}"
    if "rlm" in harnesses and name in OWN_NAMES:
        yield "collides with a name of the rlm harness", f"its REPL uses {', '.join(OWN_NAMES)}", f"rename it {narrow}"
    for error in _META.iter_errors(tool["parameters"]):
        yield (
            f"has an invalid JSON schema: {brief(error.instance)} at {error.json_path}",
            "a hand-written part of the schema, as in WithJsonSchema or json_schema_extra",
            "correct it, or let the parameter's type give the schema",
        )
