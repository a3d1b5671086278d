"""Are the recorded tokens the ones that the model saw and wrote?"""

import math
from collections.abc import Iterator

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.episode import Episode, TrainEpisode
from rollproof.prefixes import shared_length

NO_CALLS = Finding("inconclusive", "No model call was recorded", fix="see errors_in_budget")
_ENGINE_FIX = "compare with engine=embedded, and remove any proxy that rewrites requests or answers"


def prompts_intact(evidence: Evidence) -> Finding:
    calls = [(episode, index) for episode in evidence.trained for index in range(len(episode.calls))]
    for episode, index in calls:
        if (seen := episode.tokens[index].engine_prompt_ids) is not None:
            sent = episode.ids(index)[: episode.calls[index].prompt_tokens]
            return Finding(
                "fail",
                f"The engine read {len(seen)} prompt ids that differ from the {len(sent)} it was sent",
                place=Place(episode.episode_id, index, shared_length(seen, sent)),
                cause="the engine adds a BOS, cuts the prompt or tokenises it again",
                fix=_ENGINE_FIX,
            )
        if not episode.tokens[index].shared and episode.tokens[index].prompt_ids[:2] == [evidence.renderer.bos_id] * 2:
            place = Place(episode.episode_id, index, 1)
            return Finding(
                "fail",
                "A prompt opens with two BOS tokens, not one",
                2,
                1,
                place,
                "the chat template writes it twice",
                "remove one from the template",
            )
    return (
        Finding("pass", f"The engine echoed all {len(calls)} prompts id for id, and none has a second BOS")
        if calls
        else NO_CALLS
    )


def tokens_intact(evidence: Evidence) -> Finding:
    for episode in evidence.trained:
        for problem, place in _token_problems(episode, evidence):
            return Finding(
                "fail",
                problem,
                place=place,
                cause="the engine's ids or logprobs are not those that it sampled",
                fix=_ENGINE_FIX,
            )
    for step, update in evidence.updates.items():
        episodes = [episode for episode in evidence.trained if episode.step == step and episode.error is None]
        varied = {episode.group for episode in episodes if episode.advantage}
        sampled = sum(episode.response_tokens or 0 for episode in episodes if episode.group in varied)
        if update.loss_tokens != sampled:
            return Finding(
                "fail",
                f"Step {step} put a loss on {update.loss_tokens} tokens, but its groups sampled {sampled}",
                update.loss_tokens,
                sampled,
                Place(episodes[0].episode_id),
                "the loss mask drops sampled tokens or takes in others",
                "report this, with the run's folder: no setting should cause it",
            )
    count = sum(episode.response_tokens or 0 for episode in evidence.trained)
    return (
        Finding("pass", f"All {count} sampled tokens have a valid logprob and match their text and the loss mask")
        if count
        else NO_CALLS
    )


def _token_problems(episode: TrainEpisode, evidence: Evidence) -> Iterator[tuple[str, Place]]:
    renderer = evidence.renderer
    for index, (call, tokens) in enumerate(zip(episode.calls, episode.tokens, strict=True)):
        ids = tokens.sampled_ids
        for at, (token, logprob) in enumerate(zip(ids, tokens.logprobs, strict=True)):
            if not -math.inf < logprob <= 1e-4:
                yield (
                    f"A sampled token has the logprob {logprob}",
                    Place(episode.episode_id, index, call.span[at]),
                )
            if token in renderer.stop_ids and at < len(ids) - 1:
                yield "A reply goes on past its stop id", Place(episode.episode_id, index, call.span[at])
        text = renderer.decode(ids[:-1] if ids[-1] in renderer.stop_ids else ids)
        if text != episode.messages[call.message].message.content:
            yield "The text that was scored is not that of the ids that are trained", Place(episode.episode_id, index)


def finish_reasons_agree(evidence: Evidence) -> Finding:
    episodes = [*evidence.episodes, *evidence.probe]
    for episode in episodes:
        for index, call in enumerate(episode.calls):
            if problem := _finish_problem(episode, index, evidence):
                return Finding(
                    "fail",
                    f"A reply of {call.response_tokens} tokens, of {call.max_tokens} allowed, {problem}",
                    call.response_tokens,
                    call.max_tokens,
                    Place(episode.episode_id, index, call.span.stop - 1),
                    "the engine misreports why it stopped or has a cap of its own, so truncation is miscounted",
                    _ENGINE_FIX,
                )
    if (text := evidence.endless_text) is None:
        return Finding("inconclusive", "The eval-mode probe failed", fix="see errors_in_budget")
    if text.finish != "length":
        summary = "In eval mode, a reply that only its length could end is reported as finished"
        return Finding("fail", summary, cause="the engine hides eval's truncation", fix=_ENGINE_FIX)
    calls = [call for episode in episodes for call in episode.calls]
    cut = sum(call.finish == "length" for call in calls)
    return (
        Finding("pass", f"All {len(calls)} finish reasons agree with their token counts; {cut} were cut")
        if calls
        else NO_CALLS
    )


def _finish_problem(episode: Episode, index: int, evidence: Evidence) -> str | None:
    call = episode.calls[index]
    if len(call.span) > call.max_tokens:
        return "ran over"
    if call.finish == "length" and len(call.span) < call.max_tokens:
        return "is reported as cut"
    if isinstance(episode, TrainEpisode):
        text = episode.messages[call.message].message.content
        stop_id = episode.tokens[index].sampled_ids[-1] in evidence.renderer.stop_ids
        if call.finish == "stop" and not (stop_id or any(stop in text for stop in evidence.settings.sampling.stop)):
            return "is reported as finished, but has no stop id or stop string"
        if call.finish == "length" and stop_id:
            return "is reported as cut, but ends in a stop id"
    return None
