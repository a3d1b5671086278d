"""A run's checkpoints: `checkpoints/step-NNNNN`, each a model folder as transformers and vLLM read it."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from rollproof.config import TrainSettings
from rollproof.models import Checkpoint
from rollproof.train.trainer import Trainer

STATE = "optimiser"
_COPIED = (".json", ".jinja", ".txt", ".model")


class Checkpoints:
    def __init__(self, run_folder: Path, settings: TrainSettings, trainer: Trainer, base: Checkpoint) -> None:
        self._folder, self._settings = run_folder / "checkpoints", settings
        self._trainer, self._base = trainer, base
        self.unsaved_seconds = 0.0
        """What the updates since the last saved state took. A resume would compute them again."""

    def restore(self, at_most: int) -> int | None:
        """Bring the trainer to the newest saved state, and return its step."""
        steps = [step for step, folder in self._saved().items() if step <= at_most and (folder / STATE).is_dir()]
        if not steps:
            return None
        self._trainer.load_state(self._saved()[max(steps)] / STATE)
        return max(steps)

    def save_if_due(self, step: int) -> Path | None:
        """The last weights are always saved, but the optimiser's state, up to six times their size, only when due."""
        settings = self._settings
        on_the_count = bool(step and settings.checkpoint_steps and step % settings.checkpoint_steps == 0)
        due = on_the_count or self.unsaved_seconds >= settings.checkpoint_seconds
        if not (settings.checkpoints_kept and (due or step == settings.steps)) or step in self._saved():
            return None
        folder, draft = self._folder / f"step-{step:05}", self._folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)  # of a run that was killed
        try:
            draft.mkdir(parents=True)
            self._write_model(draft)
            if due:
                self._trainer.save_state(draft / STATE)
                self.unsaved_seconds = 0
            _settle(draft)
            draft.rename(folder)
            self._prune(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return folder

    def _saved(self) -> dict[int, Path]:
        folders = (folder for folder in self._folder.glob("step-*") if folder.name[5:].isdecimal())
        return dict(sorted((int(folder.name[5:]), folder) for folder in folders))

    def _prune(self, draft: Path) -> None:
        """The newest with a state stays in any case."""
        saved = list(self._saved().values())
        resumable = [folder for folder in saved if (folder / STATE).is_dir()][-1:]
        for folder in saved[: -self._settings.checkpoints_kept]:
            if folder not in resumable:
                shutil.rmtree(folder.rename(draft))  # renamed first, so that half a checkpoint never has a step's name

    def _write_model(self, folder: Path) -> None:
        with torch.device("meta"):  # an empty model, for the names and shapes that its family has in files
            config = AutoConfig.from_pretrained(self._base.folder, trust_remote_code=False)
            plain: Any = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, self._base.dtype))
        weights = self._trainer.weights("cpu")
        for tied in plain.all_tied_weights_keys:
            del weights[tied]
        plain.save_pretrained(folder, state_dict=weights)
        for file in self._base.folder.iterdir():  # the tokenizer, its template and the generation config, as they were
            if file.suffix in _COPIED and file.name != "config.json" and not file.name.endswith(".index.json"):
                shutil.copyfile(file, folder / file.name)
        if adapter := self._trainer.adapter():
            (folder / "adapter").mkdir()
            save_file(adapter, folder / "adapter/adapter_model.safetensors", {"format": "pt"})
            (folder / "adapter/adapter_config.json").write_text(json.dumps(self._trainer.adapter_config(), indent=2))


def _settle(folder: Path) -> None:
    """On the disk before it gets its name, and as readable as the umask says: safetensors writes private files."""
    for file in filter(Path.is_file, folder.rglob("*")):
        file.chmod(folder.stat().st_mode & 0o666)
        with file.open("rb") as written:
            os.fsync(written.fileno())
