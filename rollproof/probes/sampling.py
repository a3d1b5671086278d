"""Open-ended samples: prose with no chat template, so that even a fine-tuned model is unsure of the next token."""

from rollproof.concurrency import together
from rollproof.engine.interface import Request, SampledText
from rollproof.episode import Call, Message, Node, Tokens, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.rollout.policy import Policy
from rollproof.rollout.renderer import Renderer

TEMPERATURE = 0.7
"""Never 1, whatever the run's is."""
REPLY_TOKENS = 12

# Longer than a block of vLLM's prefix cache, which is 128 tokens on the CPU.
PASSAGE = (
    "The ferry was late, so the three of us sat in the harbour office while the clerk sorted lost property into "
    "crates. He held up each thing and told us where it had been found: a violin case full of walnuts, under the "
    "stairs; one red boot, on the roof of the wheelhouse; a map of some other country, folded into a hat. Nobody had "
    "ever come back for any of it. My aunt asked whether he minded, and he said that after nineteen years he had "
    "stopped wondering about the owners and begun to wonder about the things. Outside, the rain had turned the car "
    "park into a shallow lake, and a dog was crossing it with great care. At last the clerk reached the bottom of the "
    "heap, looked at us for a while, and took out a"
)


def probe_prompt(renderer: Renderer, context_tokens: int) -> list[int]:
    return renderer.encode(PASSAGE)[-max(1, context_tokens - REPLY_TOKENS) :]


async def sample_probe(
    policy: Policy, renderer: Renderer, prompt: list[int], stage: str, count: int, tokens: int, seed: int
) -> list[TrainEpisode]:
    """As episodes, so that a finding can point into them. They have no environment, and a reward of 0."""

    async def sample(attempt: int) -> TrainEpisode:
        step = policy.version
        episode = TrainEpisode(
            episode_id=f"{stage}-{step}-0-{attempt}", task_id="probe", stage=stage, step=step, group=0
        )
        request = Request(prompt, tokens, TEMPERATURE, seed * count + attempt, renderer.stop_ids)
        try:
            async with policy.seat() as version:
                reply = await policy.engine.sample(request)
        except EpisodeError as error:
            episode.error = str(error)
            return episode
        episode.reward, episode.causes = 0.0, ["generation"] * (reply.finish == "length")
        episode.messages = [
            Node(Message("user", renderer.decode(prompt)), None, "main"),
            Node(Message("assistant", renderer.decode(reply.ids)), 0, "main"),
        ]
        episode.calls = [Call(1, None, version, reply.finish, len(prompt), len(reply.ids), tokens, False)]
        episode.tokens = [Tokens(0, prompt, reply.ids, reply.logprobs)]
        return episode

    return await together(map(sample, range(count)))


async def endless_text(policy: Policy, prompt: list[int]) -> SampledText | None:
    """Eval takes its own path through an engine, and has no ids that would show a cut reported as a stop."""
    try:
        return await policy.engine.complete(Request(prompt, 2, TEMPERATURE, 0, frozenset()))
    except EpisodeError:
        return None


async def fingerprint(policy: Policy, prompt: list[int]) -> float | None:
    """A logprob that only a change of weights can alter: one token in, so no cache, and no other request.

    None if it does not repeat, as with atomic sums on a GPU: every load would then seem to have arrived.
    """
    request = Request(prompt[-1:], 1, 1.0, 0, frozenset())
    try:
        first, again = [(await policy.engine.sample(request)).logprobs[0] for _ in range(2)]
    except EpisodeError:
        return None
    return first if first == again else None
