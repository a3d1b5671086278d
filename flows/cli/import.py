"""`rollproof import CONFIG.toml`: a prime-rl config as an `env` and a `model` option."""

import argparse
from pathlib import Path

from rollproof.importing import files
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "rollproof import",
        description="Write conf/env/NAME.yaml and conf/model/NAME.yaml from a prime-rl config: its environment, model, "
        "sampling, budgets and batch. Keys that have no counterpart are listed.",
    )
    parser.add_argument("config", type=Path, metavar="CONFIG.toml")
    parser.add_argument("--package", help="the environment's folder, or an exact version as in name==1.2")
    parser.add_argument("--name", help="of the two options (default: prime- and the environment's id)")
    parser.add_argument("--source", metavar="NAME", help="which of several train environments (default: the first)")
    given = parser.parse_args(arguments)

    imported = files.read(given.config, given.source, given.package)
    name = given.name or files.default_name(imported)
    lines = [f"Wrote {' and '.join(map(str, files.write(imported, name, Path.cwd())))}.", *imported.notes]
    if imported.unmapped:
        lines += ["Not mapped, so the smoke does not test them:", *(f"  {key}" for key in imported.unmapped)]
    lines.append(f"Next: rollproof smoke env={name}{'' if given.package else ' env.path=FOLDER_OF_THE_PACKAGE'}")
    say("\n".join(lines), stderr=False)
    return 0
