"""To an engine that takes ids. Nothing that was sampled is tokenised again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rollproof.config import SamplingSettings
from rollproof.engine.interface import Engine, Request
from rollproof.episode import Episode, Finish, Message, Tokens, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.prefixes import shared_length
from rollproof.rollout.channel import Said, Tools
from rollproof.rollout.history import History
from rollproof.rollout.renderer import Renderer
from rollproof.rollout.tool_calls import parse_tool_calls, without_reasoning


@dataclass(frozen=True)
class TokenChannel:
    episode: Episode
    engine: Engine
    renderer: Renderer
    sampling: SamplingSettings

    def prompt(self, messages: Sequence[Message], tools: Tools, history: History | None) -> History:
        return self.renderer.prompt(messages, tools, history)

    def size(self, prompt: History) -> tuple[int, int]:
        return prompt.length, prompt.length

    async def send(
        self, prompt: History, history: History | None, tools: Tools, max_tokens: int, seed: int
    ) -> tuple[Said, History]:
        stops = self.renderer.stop_ids, tuple(self.sampling.stop)
        request = Request(prompt.ids, max_tokens, self.sampling.temperature, seed, *stops, self.episode.episode_id)
        known = history.length if history else 0
        shared = shared_length(history.ids, request.prompt_ids) if history and prompt.earlier is not history else known
        text, ids, count, finish = await self._generate(request, shared)
        answer = without_reasoning(text, self.renderer.opens_reasoning)
        message = Message("assistant", text, parse_tool_calls(answer, finish == "length") if tools else ())
        said = Said(message, answer, finish, prompt.length, count, forked=shared < known)
        return said, History(self.renderer.defuse(text), ids, prompt, prompt.messages + 1, tools)

    async def _generate(self, request: Request, shared: int) -> tuple[str, list[int], int, Finish]:
        if not isinstance(self.episode, TrainEpisode):
            completed = await self.engine.complete(request)
            ids = self.renderer.encode(self.renderer.defuse(completed.text))
            return completed.text, ids, completed.token_count, completed.finish
        # From one id before the new ones: a call's last id goes through the model only in the next call.
        sampled = await self.engine.sample(replace(request, experts_from=max(0, shared - 1)))
        if not 0 < len(sampled.ids) == len(sampled.logprobs):
            raise EpisodeError(f"The engine returned {len(sampled.ids)} ids and {len(sampled.logprobs)} logprobs.")
        misread = None if sampled.prompt_ids == request.prompt_ids else sampled.prompt_ids
        self.episode.tokens.append(
            Tokens(
                shared,
                request.prompt_ids[shared:],
                sampled.ids,
                sampled.logprobs,
                None,
                misread,
                sampled.routed_experts,
            )
        )
        text = self.renderer.decode(sampled.ids[:-1] if sampled.ids[-1] in request.stop_ids else sampled.ids)
        return text, sampled.ids, len(sampled.ids), sampled.finish
