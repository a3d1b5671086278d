"""No task is cached: each acts on live processes and weights, and installs and models have caches of their own."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from rollproof.errors import ConfigError


def _may_be_passing(_task: Any, _run: Any, state: State[Any]) -> bool:
    return not isinstance(state.data, ConfigError)


once = task(cache_policy=NO_CACHE, persist_result=False)
"""For work on the model or the record, which a second try would do twice."""

retried = task(
    cache_policy=NO_CACHE, persist_result=False, retries=1, retry_delay_seconds=2, retry_condition_fn=_may_be_passing
)
"""For downloads."""
