"""Ways to run code in either REPL, and model-written snippets on which they differ or agree."""

import contextlib

from rollproof.config import Settings
from rollproof.harness.repl import Scope
from rollproof.harness.rlm import open_rlm
from tests.scripted import TOYBOX, block, said

TOOLS = {"kind": "tools"}

REFUSED = [
    "def f():\n  yield 1\nlist(f())",
    "x = [1]\ndel x[0]",
    "class A:\n  @property\n  def x(self): return 1",
    "class E(Exception): pass",
    "class A:\n  def __len__(self): return 1\nlen(A())",
    "class A:\n  def __lt__(self, other): return True\nsorted([A(), A()])",
    "class A: pass\nA().__dict__",
    "import dataclasses\n@dataclasses.dataclass(order=True)\nclass A:\n  x: int",
    "import heapq",
    "import xml.etree.ElementTree",
    "from collections import OrderedDict",
    "from collections.abc import Mapping",
    "import os\nos.getenv('A')",
    "import re\nre.VERBOSE",
    "import re\nre.compile('a').subn('a', 'b')",
    "import re\nre.sub('a', lambda found: 'b', 'a')",
    "import sys\nsys.stdout.write('a')",
    "import datetime\ndatetime.datetime.now().isocalendar()",
    "bytearray(2)",
    "callable(len)",
    "'a'.translate({})",
    "sorted(['a'], key=str.lower)",
    "int.from_bytes(b'a', 'big')",
    "def f(): pass\nf.__name__",
    "'a'.encode('cp1252')",
    "next(x for x in [1, 2] if x > 1)",
    "next(zip([1], [2]))",
    "open('notes', 'w').write('a')",
    "list(map(echo, ['a']))",
]
MISTAKES = [
    "def (",
    "break",
    "f'{1:nope}'",
    "nope",
    "_",
    "1 / 0",
    "len(1)",
    "int('x')",
    "next([1])",
    "next([x for x in [1]])",
    "import numpy",
    "import collections.nope",
    "from collections import Nope",
    "import math\nmath.nope",
    "import re\nre.match('a', 'a').nope",
    "import re\nre.match('a', 'b').group()",
    "[].push(1)",
    "class A: pass\nA().x",
    "class A: pass\nsorted([A(), A()])",
    "'a'.encode('nope')",
    "open('missing').read()",
    "raise NotImplementedError('later')",
    "raise ValueError('Monty Python')",
]


def playing(play, repl):
    def run(replies, task=TOOLS, harness=None, **options):
        return play(replies, task, harness={"name": "rlm", "repl": repl, **(harness or {})}, **options)

    return run


async def outputs(rlm, *codes, **options):
    episode = await rlm([*map(block, codes), "Done."], **options)
    assert episode.error is None
    return said(episode, "tool")


async def run_each(repl, codes, **sections):
    """Each in a REPL of its own, with no episode around it."""

    async def echo(value):
        return value

    outcomes = {}
    settings = Settings.model_validate({"env": TOYBOX, "harness": {"repl": repl}, **sections})
    async with open_rlm(settings, fenced=True) as harness:
        for code in codes:
            async with contextlib.aclosing(harness.new_repl(Scope({"echo": echo}, {}, "seed"))) as one:
                outcomes[code] = await one.run(code)
    return outcomes
