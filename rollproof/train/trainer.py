"""One optimiser step for each batch of episodes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rollproof.episode import TrainEpisode, Update, varied_groups
from rollproof.models import attention_span, keep_residuals_in_fp32
from rollproof.train.logprobs import sampled_logprobs
from rollproof.train.lora import adapter_config, adapter_weights, add_lora, merged_weights
from rollproof.train.loss import clipped_policy_loss
from rollproof.train.masking import Attention, use_attention
from rollproof.train.optimiser import MasterAdamW
from rollproof.train.packing import Row, pack
from rollproof.train.state import load_state, save_state

Losses = Callable[[Row, Tensor], Tensor]
"""From a row and its logprobs to the loss of each token."""


class Trainer:
    """Outside this package, use only the methods: with several ranks, the model is in other processes."""

    rank, ranks = 0, 1

    def __init__(
        self,
        model: Any,
        *,
        micro_batch_tokens: int,
        max_grad_norm: float = 1.0,
        lora_rank: int | None = None,
        embeddings: bool = False,
        activation_checkpointing: bool = False,
        attention: Attention = "segments",
    ) -> None:
        use_attention(model, attention)
        if lora_rank:
            add_lora(model, lora_rank)
        elif not embeddings:
            model.get_input_embeddings().requires_grad_(False)
            model.get_output_embeddings().requires_grad_(False)
        # Eval mode, because dropout would make the trainer's policy differ from the one that was sampled.
        self.model = model.eval()
        if activation_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
            for module in model.modules():
                # A layer recomputes only in training mode. Its children, where dropout is, stay as they are.
                module.training = getattr(module, "gradient_checkpointing", False)
        self._place()
        self._trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.optimiser = MasterAdamW(self._trained.values(), max_grad_norm)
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
    def measure(self, episodes: Sequence[TrainEpisode], temperature: float, magnification: float = 1) -> None:
        """Only record the trainer's logprobs, as if the last step had been `magnification` times as long."""
        with self.optimiser.magnified(magnification):
            self._pass(self._pack(episodes), temperature)

    @torch.no_grad()
    def inspect[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(model, *arguments)`. It must be a module's own function, since ranks import it by name."""
        return self._with_model(function, *arguments)

    def forget_moments(self) -> None:
        self.optimiser.forget_moments()

    def weights(self, device: str | None = None) -> dict[str, Tensor]:
        """A state dict for the plain model. With a `device`, each tensor moves there as soon as it is merged."""
        return {name: value.to(device) for name, value in merged_weights(self.model)}

    def adapter(self) -> dict[str, Tensor] | None:
        """A copy of the LoRA tensors on the CPU, in fp32, under peft's checkpoint names. None without LoRA."""
        return {name: value.to("cpu", copy=True) for name, value in adapter_weights(self.model)} or None

    def adapter_config(self) -> dict[str, Any]:
        """The content of `adapter_config.json`. Only with LoRA."""
        return adapter_config(self.model)

    def save_state(self, folder: Path) -> None:
        """All that a trainer of the same model needs, to go on exactly as this one would."""
        save_state(self.optimiser, self._trained, folder, self.rank == 0)

    def load_state(self, folder: Path) -> None:
        load_state(self.optimiser, self._trained, folder, self.rank == 0)

    def release_memory(self) -> None:
        """Give the GPU's cached memory back, for an engine beside the trainer. Weights and optimiser stay."""
        torch.cuda.empty_cache()

    def _pack(self, episodes: Sequence[TrainEpisode]) -> list[Row]:
        _require_tokens(episodes)
        return pack(episodes, self._micro_batch_tokens, attention_span(self.model.config), self.ranks)

    def _update(self, rows: list[Row], losses: Losses, temperature: float, lr: float) -> Update:
        # One denominator for the whole batch, so the gradient does not depend on how it is split.
        loss_tokens = sum(len(row.predictors) for row in rows)
        loss = self._pass(rows, temperature, lambda row, logprobs: losses(row, logprobs) / loss_tokens)
        return Update(loss, *self.optimiser.step(lr), loss_tokens, sum(len(row.ids) for row in rows))

    def _pass(self, rows: list[Row], temperature: float, losses: Losses | None = None) -> float:
        """Record each row's logprobs. With `losses`, also add to the gradient, and return their sum."""
        total = 0.0
        for row in rows:
            logprobs = self._with_model(sampled_logprobs, row, temperature)
            if losses:
                (loss := losses(row, logprobs).sum()).backward()
                total += loss.item()
            row.record(logprobs.tolist())
        return total

    def _place(self) -> None:
        keep_residuals_in_fp32(self.model)

    def _with_model[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(self.model, *arguments)


def _require_tokens(episodes: Sequence[TrainEpisode]) -> None:
    if not all(isinstance(episode, TrainEpisode) for episode in episodes):
        raise TypeError("Only train-mode episodes have the tokens that training needs.")
