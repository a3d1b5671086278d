"""The options, and the tasks that they select."""

import hashlib
import random
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from pydantic import PositiveInt

from envkit import Environment, Options, OptionsError, Split, Task, split_of
from reverse_text.files import read_texts
from reverse_text.reversal import Reversal, Unit
from reverse_text.words import WORDS

PATIENCE = 10_000
"""After this many draws without a new text, the options are taken to have none left."""


class ReverseTextOptions(Options):
    unit: Unit = "char"
    """Reverse the characters, or the order of the words."""
    min_words: PositiveInt = 4
    max_words: PositiveInt = 12
    """The length of generated texts."""
    file: str | None = None
    """Your own texts. With `dataset`, a pattern for its files instead, `*train*` if unset."""
    dataset: str | None = None
    """A Hugging Face data set, as owner/name."""
    revision: str | None = None
    """The data set's branch, tag or commit."""
    column: str = "text"
    """The column or key that holds the text."""
    max_texts: PositiveInt = 100_000
    """How many of a file's or data set's texts are read."""
    max_chars: PositiveInt = 1000
    """Longer texts from there are cut to this length. Scoring time grows at least with its square."""


class ReverseText(Environment[ReverseTextOptions]):
    def __init__(self, options: ReverseTextOptions) -> None:
        super().__init__(options)
        if options.min_words > options.max_words:
            raise OptionsError(
                f"env.args.min_words={options.min_words} is above env.args.max_words={options.max_words}. "
                "Lower the first or raise the second."
            )
        if options.max_words > len(WORDS):
            raise OptionsError(f"env.args.max_words can be at most {len(WORDS)}. For longer texts, set env.args.file.")
        if options.revision and not options.dataset:
            raise OptionsError("env.args.revision belongs to a data set: set env.args.dataset as well.")
        self.texts: list[str] = []
        self._source = "generated"
        if options.dataset:
            # Imported here, so that runs on generated texts start sooner.
            from reverse_text.hub import dataset_files

            commit, paths = dataset_files(options.dataset, options.revision, options.file or "*train*")
            self._source = f"{options.dataset}@{commit}"
            self.texts = self._read(paths)
        elif options.file:
            self._source = options.file
            self.texts = self._read([Path(options.file).expanduser()])

    @classmethod
    def optional_secrets(cls, options: ReverseTextOptions) -> list[str]:
        return ["HF_TOKEN"] if options.dataset else []

    def tasks(self, split: Split, count: int, seed: int) -> list[Task]:
        rng = random.Random(f"{split} {seed}")
        texts = self._choose(split, count, rng) if self.texts else self._generate(split, count, rng)
        return [Task({"text": text, "unit": self.options.unit}) for text in texts]

    def start(self, task: Task) -> Reversal:
        return Reversal(**task.data)

    def provenance(self) -> dict[str, str]:
        digest = hashlib.sha256("\n".join(self.texts or WORDS).encode())
        return {"source": self._source, "data_sha256": digest.hexdigest()}

    def _read(self, paths: Iterable[Path]) -> list[str]:
        """Distinct texts, each on one line, sorted so that the order of the rows does not change the tasks."""
        raw = (text for path in paths for text in read_texts(path, self.options.column))
        tidy = (" ".join(text.split())[: self.options.max_chars].rstrip() for text in raw)
        texts = sorted(set(islice(filter(None, tidy), self.options.max_texts)))
        if not texts:
            raise OptionsError(f"{self._source} holds no text. Check env.args.file and env.args.column.")
        return texts

    def _choose(self, split: Split, count: int, rng: random.Random) -> list[str]:
        texts = [text for text in self.texts if split_of(text) == split]
        if count and not texts:
            raise OptionsError(
                f"None of the {len(self.texts)} texts in {self._source} falls in the {split} split (one in ten goes to "
                "eval, by its hash). Add texts to env.args.file, or raise env.args.max_texts."
            )
        rng.shuffle(texts)
        return texts[:count]

    def _generate(self, split: Split, count: int, rng: random.Random) -> list[str]:
        texts: dict[str, None] = {}
        misses = 0
        while len(texts) < count and misses < PATIENCE:
            text = " ".join(rng.sample(WORDS, rng.randint(self.options.min_words, self.options.max_words)))
            misses += 1
            if split_of(text) == split and text not in texts:
                texts[text] = None
                misses = 0
        return list(texts)
