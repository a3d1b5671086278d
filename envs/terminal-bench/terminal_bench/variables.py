"""The variables of a task's phase. Those of this machine enter only if the user names them."""

import os
import re
import shlex
from collections.abc import Mapping

from terminal_bench.folder import UnusableError
from terminal_bench.options import TerminalBenchOptions

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def resolve(declared: Mapping[str, str], options: TerminalBenchOptions) -> dict[str, str]:
    allowed = {name: os.environ[name] for name in (*options.variables, *options.secrets) if name in os.environ}
    resolved = dict(declared)
    for key, value in declared.items():
        if template := _TEMPLATE.fullmatch(value):
            name, default = template.groups()
            if name not in allowed and default is None:
                raise UnusableError(f"it needs the variable {name}. Export it, and allow it with env.args.secrets")
            resolved[key] = allowed.get(name, default)
    return resolved


def literal(declared: Mapping[str, str]) -> dict[str, str]:
    """Those that may stand in a command line, which other users of the machine can read."""
    return {key: value for key, value in declared.items() if not _TEMPLATE.fullmatch(value)}


def exports(declared: Mapping[str, str], options: TerminalBenchOptions) -> str:
    return "".join(f"export {shlex.quote(f'{key}={value}')}\n" for key, value in resolve(declared, options).items())
