"""Runs `tests/test.sh` in a container, and reads the reward that it wrote."""

import asyncio
import json
import math
import secrets
import shlex

from envkit import Score
from terminal_bench.container import ROOT, Container
from terminal_bench.files import archive
from terminal_bench.folder import TaskFolder
from terminal_bench.runtime import SandboxError, failure

# Whatever the agent put at these paths goes, be it a file, a folder or a link.
_CLEAR = """
set -e
[[ -d /logs && ! -L /logs ]] || rm -f /logs
rm -rf /tests /logs/verifier
mkdir -p /logs && mkdir -m 777 /tests /logs/verifier
mkdir -p {workdir} || :
"""
# The kernel answers `kill -0 -1` at one instant, so a process cannot hide from it by forking.
_UNLESS_OTHERS = "kill -0 -1 2>/dev/null && exit 1"
_TEST = """
cd {workdir}
/tests/test.sh </dev/null &>/logs/verifier/test-stdout.txt
tail -c 1500 /logs/verifier/test-stdout.txt
for name in reward.json reward.txt; do
  [[ -f /logs/verifier/$name ]] || continue
  IFS= read -rN 16384 reward </logs/verifier/$name
  printf '%s' {mark} $name {mark} "$reward" {mark}
  break
done
"""


async def clear_if_alone(container: Container, workdir: str) -> bool:
    """False if the agent left a process, or so many that no other can start."""
    script = _UNLESS_OTHERS + _CLEAR.format(workdir=shlex.quote(workdir))
    return (await container.run(script, ROOT, seconds=60))[0] == 0


async def clear(container: Container, workdir: str) -> None:
    await container.check(_CLEAR.format(workdir=shlex.quote(workdir)))


async def verify(container: Container, folder: TaskFolder, workdir: str, exports: str) -> tuple[Score, str]:
    """The score and the end of what the tests printed. The container must have been cleared."""
    verifier, mark = folder.config.verifier, secrets.token_hex(8)
    await container.upload(await asyncio.to_thread(archive, folder.path / "tests", scripts=True), "/tests")
    script = exports + _TEST.format(workdir=shlex.quote(workdir), mark=mark)
    status, text = await container.run(script, verifier.user, verifier.timeout_sec)
    if status is None:
        raise SandboxError(f"test.sh took longer than the verifier's timeout_sec={verifier.timeout_sec:g}.")
    log, *reward = text.split(mark)
    if not reward:
        raise failure("test.sh wrote neither reward.json nor reward.txt in /logs/verifier", log)
    try:
        return parse_reward(reward[0], reward[1]), log
    except (ValueError, OverflowError) as error:
        raise failure(f"test.sh wrote {reward[1][:60]!r} to {reward[0]}: {error}", log) from None


def parse_reward(name: str, text: str) -> Score:
    rewards = json.loads(text) if name == "reward.json" else {"reward": float(text)}
    if not isinstance(rewards, dict) or not all(
        isinstance(value, int | float) and math.isfinite(value) for value in rewards.values()
    ):
        raise ValueError("rewards must be finite numbers, and in JSON each needs a name")
    if "reward" not in rewards and len(rewards) != 1:
        raise ValueError('none of them is named "reward"')
    reward = rewards.pop("reward") if "reward" in rewards else next(iter(rewards.values()))
    return Score(float(reward), {key: float(value) for key, value in rewards.items()})
