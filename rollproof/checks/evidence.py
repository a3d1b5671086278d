"""All that a run gathered. A check is a function from this to a `Finding`."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from rollproof.config import Settings
from rollproof.engine.interface import SampledText
from rollproof.episode import Episode, TrainEpisode, Update

if TYPE_CHECKING:
    from rollproof.rollout.renderer import Renderer


@dataclass(frozen=True)
class Sync:
    """New weights, as they were handed to the engine."""

    version: int
    changed_share: float
    """Of the served weights, since the version before."""
    should_show: bool
    """The change is large enough to alter some bits of a logprob."""
    showed: bool | None
    """None if the engine failed that request, or its logprob varies by itself."""


@dataclass(frozen=True)
class SyncProbe:
    """The engine's samples from a deliberately changed copy of the weights, with that copy's own logprobs."""

    episodes: list[TrainEpisode]
    noise: float
    """The relative size of the random part of the change."""
    shift: float
    """How far the change moves logprobs, on average."""
    each_tensor: bool
    """The change is such that any one tensor left out shows."""


@dataclass(frozen=True)
class Draws:
    """The probe's tokens against the trainer's whole distribution at each of them."""

    surprise: float
    """How much likelier they are than fair draws would be, in standard errors."""
    rare: int
    """How many came from the least likely 5% of their distribution."""
    rare_expected: float


@dataclass(frozen=True)
class Movement:
    """What one update did to the logprobs of its own episodes."""

    before: list[TrainEpisode]
    after: list[TrainEpisode]
    magnification: int
    """A step too small to show through the rounding is measured as if it were this many times as long."""


@dataclass
class LastProbe:
    """The fields of `Evidence` that are measured on the last weights."""

    probe: list[TrainEpisode] = field(default_factory=list)
    draws: Draws | None = None
    endless_text: SampledText | None = None
    solo: list[tuple[TrainEpisode, TrainEpisode]] = field(default_factory=list)


@dataclass
class Evidence:
    settings: Settings
    renderer: Renderer
    dtype: str
    reward_range: tuple[float, float]
    episodes: list[Episode] = field(default_factory=list)
    """The model's own, of the stages `train`, `eval_before` and `eval`."""
    references: list[TrainEpisode] = field(default_factory=list)
    """The warm-up's."""
    warmup_updates: dict[int, Update] = field(default_factory=dict)
    updates: dict[int, Update] = field(default_factory=dict)
    """By step. A step whose groups were all flat has none."""
    syncs: list[Sync] = field(default_factory=list)
    sync_probe: SyncProbe | None = None
    movement: Movement | None = None
    probe: list[TrainEpisode] = field(default_factory=list)
    """Open-ended samples from the last weights. A trained policy is too sure of its task's tokens to show a fault."""
    draws: Draws | None = None
    endless_text: SampledText | None = None
    """An eval-mode reply to a request with no stop id, which only its length can end."""
    solo: list[tuple[TrainEpisode, TrainEpisode]] = field(default_factory=list)
    """Episodes scored in a packed row, each beside a copy scored by the model's own forward pass."""

    @property
    def trained(self) -> list[TrainEpisode]:
        """The episodes of the stage `train`."""
        return [episode for episode in self.episodes if isinstance(episode, TrainEpisode)]

    def until(self, version: int, last: LastProbe, evals: list[Episode]) -> Self:
        """As it stood when that version was the run's last."""
        train = self.settings.train.model_copy(update={"steps": version})
        played = [episode for episode in self.episodes if episode.stage != "eval" and episode.step <= max(version, 1)]
        return replace(
            self,
            settings=self.settings.model_copy(update={"train": train}),
            episodes=played + [episode for episode in evals if episode.step == version],
            updates={step: update for step, update in self.updates.items() if step <= version},
            syncs=[sync for sync in self.syncs if sync.version <= version],
            **vars(last),
        )
