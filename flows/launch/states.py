"""A verdict as the state of a Prefect flow run. Only `pass` completes it."""

from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from rollproof.checks.verdict import Verdict


def outcome(verdict: Verdict) -> State[Any]:
    state = Completed if verdict == "pass" else Failed
    return state(name=verdict.capitalize(), message=f"The verdict is {verdict}.")
