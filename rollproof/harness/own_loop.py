"""For an environment that drives its own loop. It reaches the model through the gateway."""

import contextlib

from rollproof.concurrency import side_by_side
from rollproof.config import HarnessSettings
from rollproof.errors import EpisodeError
from rollproof.gateway.answers import Answers
from rollproof.gateway.server import open_gateway
from rollproof.rollout.play import Play


async def run_own_loop(play: Play, settings: HarnessSettings) -> None:
    session, answers = play.session, Answers(play, settings)
    async with open_gateway() as gateway:
        try:
            async with side_by_side() as group:
                serving = group.create_task(gateway.serve(answers, session.call_seconds))
                ending = await session.drive(gateway.url, gateway.secret)
                serving.cancel()
        except BaseException:
            # Before its open request is refused, so that it takes the refusal for an ending and scores what it has.
            with contextlib.suppress(EpisodeError):
                await session.halt()
            raise
        gateway.raise_refusal()
    if answers.count > ending.turns:
        raise EpisodeError(
            f"The environment called the model {answers.count} times, and only {ending.turns} were the agent's turns. "
            "A judge or a simulated user needs a client of its own, or it would be trained on."
        )
    if ending.spent:
        play.exhaust(ending.spent)
