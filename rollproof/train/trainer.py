"""One optimiser step for each batch of episodes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rollproof.episode import TrainEpisode, Update, varied_groups
from rollproof.models import attention_span, keep_residuals_in_fp32
from rollproof.train.logprobs import sampled_logprobs
from rollproof.train.lora import add_lora, merged_weights
from rollproof.train.loss import clipped_policy_loss
from rollproof.train.optimiser import MasterAdamW
from rollproof.train.packing import Row, pack


class Trainer:
    def __init__(
        self,
        model: Any,
        *,
        micro_batch_tokens: int,
        max_grad_norm: float = 1.0,
        lora_rank: int | None = None,
        embeddings: bool = False,
        activation_checkpointing: bool = False,
    ) -> None:
        # Eval mode, because dropout would make the trainer's policy differ from the one that was sampled.
        self.model = model.eval()
        keep_residuals_in_fp32(model)
        if lora_rank:
            add_lora(model, lora_rank)
        elif not embeddings:
            model.get_input_embeddings().requires_grad_(False)
            model.get_output_embeddings().requires_grad_(False)
        if activation_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
            for module in model.modules():
                # A layer recomputes only in training mode. Its children, where dropout is, stay as they are.
                module.training = getattr(module, "gradient_checkpointing", False)
        self.optimiser = MasterAdamW(model.parameters(), max_grad_norm)
        self._micro_batch_tokens = micro_batch_tokens

    def imitate(self, episodes: Sequence[TrainEpisode], lr: float) -> Update:
        """A supervised step on the episodes' replies."""
        return self._update(self._pack(episodes), lambda _, logprobs: -logprobs, 1.0, lr)

    def reinforce(self, episodes: Sequence[TrainEpisode], lr: float, temperature: float, clip: float) -> Update | None:
        """A policy-gradient step on the groups whose rewards differ, or None if there are none."""

        def losses(row: Row, logprobs: Tensor) -> Tensor:
            sampler = [logprob for reply in row.replies for logprob in reply.tokens.logprobs]
            advantages = [reply.advantage for reply in row.replies for _ in reply.tokens.sampled_ids]
            return clipped_policy_loss(logprobs, logprobs.new_tensor(sampler), logprobs.new_tensor(advantages), clip)

        _require_tokens(episodes)
        rows = self._pack(varied_groups(episodes))
        return self._update(rows, losses, temperature, lr) if rows else None

    @torch.no_grad()
    def measure(self, episodes: Sequence[TrainEpisode], temperature: float) -> None:
        """Only record the trainer's logprobs."""
        for row in self._pack(episodes):
            self._forward(row, temperature)

    def weights(self) -> dict[str, Tensor]:
        """A state dict for the plain model."""
        return merged_weights(self.model)

    def _pack(self, episodes: Sequence[TrainEpisode]) -> list[Row]:
        _require_tokens(episodes)
        return pack(episodes, self._micro_batch_tokens, attention_span(self.model.config))

    def _update(
        self, rows: list[Row], losses: Callable[[Row, Tensor], Tensor], temperature: float, lr: float
    ) -> Update:
        # One denominator for the whole batch, so the gradient does not depend on how it is split.
        loss_tokens = sum(len(row.predictors) for row in rows)
        total = 0.0
        for row in rows:
            loss = losses(row, self._forward(row, temperature)).sum() / loss_tokens
            loss.backward()
            total += loss.item()
        return Update(total, *self.optimiser.step(lr), loss_tokens, sum(len(row.ids) for row in rows))

    def _forward(self, row: Row, temperature: float) -> Tensor:
        logprobs = sampled_logprobs(self.model, row, temperature)
        row.record(logprobs.tolist())
        return logprobs


def _require_tokens(episodes: Sequence[TrainEpisode]) -> None:
    if not all(isinstance(episode, TrainEpisode) for episode in episodes):
        raise TypeError("Only train-mode episodes have the tokens that training needs.")
