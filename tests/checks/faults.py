"""Faults in an engine, template, trainer or environment, each with the check that must catch it."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from rollproof import hub, loop
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.embedded import engine as embedded
from rollproof.rollout.renderer import History, Renderer
from rollproof.train import logprobs, optimiser, packing, trainer
from tests.templates import template_text

REASONING = ["warmup.steps=1", "sampling.max_tokens=16", "+env.args.solution='<think>\nHm.\n</think>\n\nHi.'"]


@dataclass(frozen=True)
class Fault:
    check: str
    plant: Callable = lambda patch: None
    overrides: tuple[str, ...] = ()
    status: str = "fail"
    also: tuple[str, ...] = ()
    """Other checks that may rightly object."""
    needs_real_model: bool = False


def wrapping(owner, name, wrapper):
    """`wrapper` gets the original, then its arguments."""

    def plant(patch):
        original = getattr(owner, name)
        patch.setattr(owner, name, lambda *arguments, **named: wrapper(original, *arguments, **named))

    return plant


def together(*plants):
    return lambda patch: [plant(patch) for plant in plants]


def requests(change):
    return wrapping(EmbeddedEngine, "sample", lambda sample, engine, request: sample(engine, change(request)))


def replies(change, method="sample"):
    async def wrapper(sample, engine, request):
        return change(await sample(engine, request))

    return wrapping(EmbeddedEngine, method, wrapper)


def drawing(distort, report):
    """The engine draws from distorted logits, and reports the logprobs of the `distorted`, `true` or `raw` ones."""

    def wrapper(draw, logits, sequences):
        tokens, distorted = draw(distort(logits.float(), sequences), sequences)
        scale = torch.tensor([[1.0 if report == "raw" else each.request.temperature] for each in sequences]).view(-1, 1)
        plain = (logits.float() / scale).log_softmax(-1)[range(len(tokens)), tokens].tolist()
        return tokens, distorted if report == "distorted" else plain

    return wrapping(embedded, "_draw", wrapper)


def top_p(logits, sequences):
    scale = torch.tensor([[each.request.temperature] for each in sequences]).view(-1, 1)
    values, order = (logits / scale).softmax(-1).topk(8000)
    kept = torch.zeros_like(logits, dtype=torch.bool).scatter(1, order, values.cumsum(-1) - values < 0.95)
    return logits.masked_fill(~kept, -torch.inf)


def repetition_penalty(logits, sequences):
    logits = logits.clone()
    for row, each in zip(logits, sequences, strict=True):
        row[each.ids] = torch.where(row[each.ids] > 0, row[each.ids] / 1.1, row[each.ids] * 1.1)
    return logits


def loading(choose):
    """`choose(weights, the engine's own, the load's number)` gives what really gets loaded."""

    def wrapper(load, engine, weights):
        engine.loads = getattr(engine, "loads", 0) + 1
        return load(engine, choose(weights, engine._model.state_dict(), engine.loads))

    return wrapping(EmbeddedEngine, "load_weights", wrapper)


def skipping(name):
    return loading(lambda new, old, _: {**new, name: old[name]})


async def keep_the_cache(load, engine, weights):
    scheduler = engine._scheduler
    await load(engine, weights)
    engine._scheduler = scheduler


def template(change):
    def wrapper(build, tokenizer, *arguments):
        tokenizer.chat_template = change(tokenizer.chat_template)
        return build(tokenizer, *arguments)

    return wrapping(hub, "Renderer", wrapper)


QWEN = template(lambda _: template_text("qwen3"))


def never_fork(prompt, renderer, messages, tools, history):
    honest = prompt(renderer, messages, tools, history)
    if history is None or honest.text.startswith(history.text):
        return honest
    return History(honest.text, history.ids + renderer.encode(honest.text[honest.text.rindex("\n<|im_start|>user") :]))


def lose_the_newline(prompt, renderer, messages, tools, history):
    honest = prompt(renderer, messages, tools, history)
    if history is None:
        return honest
    at = honest.ids.index(renderer.encode("\n")[0], len(history.ids))
    return History(honest.text, honest.ids[:at] + honest.ids[at + 1 :])


def last_turn_only(branches, episode):
    return [replace(branch, replies=branch.replies[:1]) for branch in branches(episode)]


def flip_advantages(assign, episodes, *arguments):
    assign(episodes, *arguments)
    for episode in episodes:
        episode.advantage = -episode.advantage


def bf16_masters(build, self, parameters, max_grad_norm):
    build(self, parameters, max_grad_norm)

    def round_off(*_):
        for master in self.masters.values():
            master.copy_(master.bfloat16())

    self._adam.register_step_post_hook(round_off)


ENGINE_DIFFERS = ("logprobs_agree", "sampling_is_fair", "weights_synced")
BF16 = "model.dtype=bfloat16"  # for a fault that hides in its rounding
ONE_TENSOR = "model.layers.1.self_attn.k_proj.weight"

FAULTS = {
    "turns are joined although the template strips reasoning": Fault(
        "template_extends",
        together(QWEN, wrapping(Renderer, "prompt", never_fork)),
        tuple(REASONING),
        also=("template_keeps_text",),
    ),
    "the newline after end-of-turn is lost": Fault("template_extends", wrapping(Renderer, "prompt", lose_the_newline)),
    "the template drops the system message, with the tools in it": Fault(
        "template_keeps_text",
        template(
            lambda text: text.replace(
                "message['content']", "(message['content'][:20] if loop.first else message['content'])"
            )
        ),
        ("+env.args.kind=tools", "limits.turns=2"),
    ),
    "the template drops a tool's description": Fault(
        "template_keeps_text",
        template(
            lambda _: template_text("qwen2_5").replace("tool | tojson", "tool | tojson | replace('Repeat a text.', '')")
        ),
        ("+env.args.kind=tools", "limits.turns=2"),
    ),
    "the template drops earlier replies": Fault(
        "template_keeps_text",
        template(
            lambda text: text.replace(
                "message['content']", "('' if message['role'] == 'assistant' else message['content'])"
            )
        ),
    ),
    "replies do not fit sampling.max_tokens": Fault(
        "truncation_in_budget", overrides=("checks.truncation_share=0.25", "sampling.max_tokens=2")
    ),
    "the grader raises": Fault("errors_in_budget", overrides=("+env.args.grading=broken",)),
    "the reward is NaN": Fault("errors_in_budget", overrides=("+env.args.grading='nan'",)),
    "the reward is past its declared range": Fault("model_rewards_in_range", overrides=("+env.args.grading=huge",)),
    "every group has equal rewards": Fault(
        "learning_signal", overrides=("+env.args.grading=flat",), status="inconclusive"
    ),
    "the engine adds a BOS": Fault(
        "prompts_intact", requests(lambda r: replace(r, prompt_ids=[1, *r.prompt_ids])), also=ENGINE_DIFFERS
    ),
    "the template writes BOS twice": Fault("prompts_intact", template(lambda text: "{{ bos_token }}" + text)),
    "the engine returns logits for logprobs": Fault(
        "tokens_intact",
        replies(lambda r: replace(r, logprobs=[value + 9 for value in r.logprobs])),
        also=(*ENGINE_DIFFERS, "updates_survive_rounding"),
    ),
    "only the last turn is trained": Fault("tokens_intact", wrapping(packing, "branches", last_turn_only)),
    "a cut reply is reported as finished": Fault("finish_reasons_agree", replies(lambda r: replace(r, finish="stop"))),
    "only eval's cut replies are": Fault(
        "finish_reasons_agree", replies(lambda r: replace(r, finish="stop"), "complete")
    ),
    "the engine has a lower cap of its own": Fault(
        "finish_reasons_agree", requests(lambda r: replace(r, max_tokens=min(r.max_tokens, 4)))
    ),
    "logprobs ignore the temperature, in a run at temperature 1": Fault(
        "logprobs_agree", drawing(lambda logits, _: logits, "raw"), ("sampling.temperature=1",), also=ENGINE_DIFFERS
    ),
    "the engine applies top-p 0.95": Fault("sampling_is_fair", drawing(top_p, "distorted"), also=ENGINE_DIFFERS),
    "the engine applies a repetition penalty": Fault(
        "logprobs_agree",
        drawing(repetition_penalty, "distorted"),
        also=ENGINE_DIFFERS,
        needs_real_model=True,  # a random one seldom repeats a token
    ),
    "it draws at another temperature than it reports": Fault(
        "sampling_is_fair", drawing(lambda logits, _: logits / 1.4, "true")
    ),
    "it applies top-p 0.95, but reports the whole distribution": Fault("sampling_is_fair", drawing(top_p, "true")),
    "the engine ignores seeds": Fault(
        "siblings_differ", requests(lambda r: replace(r, seed=0)), also=("sampling_is_fair",)
    ),
    "every load is skipped, and the updates are tiny": Fault(
        "weights_synced", loading(lambda new, old, _: old), ("train.lr=1e-7",), also=("updates_survive_rounding",)
    ),
    "one tensor is skipped": Fault("weights_synced", skipping(ONE_TENSOR), also=ENGINE_DIFFERS),
    "only the last load is skipped": Fault(
        "weights_synced", loading(lambda new, old, number: old if number == 4 else new), ("train.lr=2e-5", BF16)
    ),
    "logprobs vary by themselves": Fault(
        "weights_synced",
        replies(lambda reply: replace(reply, logprobs=[each - 1e-5 * random.random() for each in reply.logprobs])),
        status="inconclusive",
    ),
    "the KV cache survives new weights": Fault(
        "weights_synced", wrapping(EmbeddedEngine, "load_weights", keep_the_cache), also=ENGINE_DIFFERS
    ),
    "packed episodes see each other": Fault(
        "packing_is_exact",
        wrapping(
            logprobs,
            "tree_arguments",
            lambda arguments, model, row: arguments(model, replace(row, ends=[len(row.ids)] * len(row.ids))),
        ),
        also=(*ENGINE_DIFFERS, "update_follows_reward"),
    ),
    "the loss overflows": Fault(
        "gradients_finite", wrapping(trainer, "clipped_policy_loss", lambda loss, *rest: loss(*rest) * torch.inf)
    ),
    "master weights are bf16, and the step is 1e-6": Fault(
        "updates_survive_rounding", wrapping(optimiser.MasterAdamW, "__init__", bf16_masters), ("train.lr=1e-6", BF16)
    ),
    "the advantages have the wrong sign, and the step is tiny": Fault(
        "update_follows_reward", wrapping(loop, "assign_advantages", flip_advantages), ("train.lr=1e-6",)
    ),
    "the loss has the wrong sign": Fault(
        "update_follows_reward", wrapping(trainer, "clipped_policy_loss", lambda loss, *rest: -loss(*rest))
    ),
}
