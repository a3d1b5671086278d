import math

import pytest

from rollproof.bisect.search import Trial, search
from rollproof.pins import Commit

COMMITS = [Commit(str(number), "") for number in range(16)]


async def searched(culprit, skipped=()):
    async def attempt(commit):
        number = int(commit.hash)
        verdict = "skipped" if number in skipped else "bad" if number >= culprit else "good"
        return Trial(commit=commit, verdict=verdict, detail="as planted")

    return await search(COMMITS, "it fails", attempt)


@pytest.mark.parametrize("culprit", range(1, 16))
async def test_the_culprit_is_found_in_few_runs_and_past_any_other_skipped_commit(culprit):
    found = await searched(culprit)
    assert found.suspects == [COMMITS[culprit]] and len(found.trials) <= 2 + math.log2(16)
    far = set(range(1, 15)) - {culprit - 1, culprit}
    assert (await searched(culprit, far)).suspects == [COMMITS[culprit]]


@pytest.mark.parametrize("culprit", [6, 7, 8])
async def test_skipped_commits_beside_it_leave_a_range(culprit):
    found = await searched(culprit, {6, 7})
    assert found.suspects == COMMITS[6:9] and "leave a range" in found.headline


@pytest.mark.parametrize(
    "culprit, skipped, words",
    [(0, (), "good end, 0, is bad too"), (16, (), "bad end, 15, is good too"), (5, {15}, "15, cannot be judged")],
)
async def test_neither_end_is_taken_on_trust(culprit, skipped, words):
    found = await searched(culprit, skipped)
    assert not found.suspects and words in found.headline
