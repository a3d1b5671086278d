"""Harbor tasks, the format of Terminal-Bench 2: a shell in a container."""

from terminal_bench.environment import TerminalBench
from terminal_bench.options import TerminalBenchOptions

__all__ = ["TerminalBench", "TerminalBenchOptions"]
