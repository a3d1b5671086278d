"""`rollproof env`: your own environments, their pins and their installations."""

import argparse
import os
import shlex
from pathlib import Path

from rich import filesize

from flows.launch.compose import choices, compose
from rollproof.errors import ConfigError
from rollproof.pins import adding, bumping, listing, slots
from rollproof.pins.resolver import folder_of
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("rollproof env", description="Works on conf/ and envs/ in the working directory.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    new = actions.add_parser("new", help="write a working environment, with a test")
    new.add_argument("name", metavar="NAME")
    new.set_defaults(action=_new)

    add = actions.add_parser("add", help="add a git repository as a submodule, with its conf/env file")
    add.add_argument("source", metavar="URL[@REV]", help="a URL or a local path, and a commit, tag or branch")
    add.add_argument("--subdir", default="", metavar="PATH", help="the package's folder in the repository")
    add.add_argument("--name", help="for env=NAME (default: the folder's or the repository's)")
    add.add_argument("--entry", metavar="MODULE:CLASS", help="the environment's class (default: its only one)")
    add.set_defaults(action=_add)

    bump = actions.add_parser("bump", help="move a submodule's pin")
    bump.add_argument("name", metavar="NAME")
    bump.add_argument("rev", metavar="REV", help="a commit, tag or branch, fetched if need be")
    bump.set_defaults(action=_bump)

    actions.add_parser("list", help="show each one's pin, checkout and installation").set_defaults(action=_list)

    prune = actions.add_parser("prune", help="delete old installations that no run is using")
    prune.add_argument("--days", type=_days, default=14, help="keep what was used in this many days (default: 14)")
    prune.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    prune.set_defaults(action=_prune)

    options = vars(parser.parse_args(arguments))
    options.pop("action")(**options)
    return 0


def _days(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number of days, or 0")
    return int(text)


def _print(*lines: str) -> None:
    say("\n".join(lines), stderr=False)


def _next(name: str, *first: str) -> None:
    _print("Next:", *(f"  {line}" for line in (*first, f"rollproof audit env={name}", f"rollproof smoke env={name}")))


def _new(name: str) -> None:
    from rollproof.scaffold import new_environment

    _print(*(f"Wrote {os.path.relpath(file)}" for file in new_environment(name, Path.cwd())))
    _next(name)


def _add(source: str, subdir: str, name: str | None, entry: str | None) -> None:
    added = adding.add(source, subdir, name, entry, taken=choices()["env"])
    config, verb = os.path.relpath(added.config), "Reused" if added.reused else "Added"
    _print(f"{verb} the submodule {os.path.relpath(added.submodule)}, at {added.commit[:12]}")
    _print(f"Wrote {config}, with the entry {added.entry}")
    if added.dropped_credentials:
        _print("The URL's credentials were not stored. Later fetches need a git credential helper.")
    _next(added.name, f"git add {shlex.quote(config)} && git commit")


def _bump(name: str, rev: str) -> None:
    settings = compose([f"env={name}"]).env
    before, commit = bumping.bump(settings, rev)
    location = os.path.relpath(before.repository.root)
    if commit == before.commit:
        return _print(f"{location} is at {commit[:12]}, as it was pinned.")
    _print(f"Moved {location} from {before.commit[:12]} to {commit[:12]}, and staged that.")
    if others := [other for other in choices()["env"] if other != name and _uses(other, before.repository.root)]:
        _print(f"It also holds {', '.join(others)}.")
    if settings.rev:
        _print(f"Runs of {name} still take {settings.rev}: remove rev from conf/env/{name}.yaml.")
    return _next(name)


def _uses(name: str, submodule: Path) -> bool:
    try:
        return folder_of(compose([f"env={name}"]).env).is_relative_to(submodule)
    except ConfigError:  # broken, or a requirement
        return False


def _list() -> None:
    states = {name: _state(name) for name in choices()["env"]}
    rows = [("NAME", "PIN", "CHECKOUT", "INSTALLED")]
    rows += [(name, state.pin, state.checkout, state.installed) for name, state in states.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    _print(*("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows))
    for name, state in states.items():
        if state.problem:
            _print("", f"{name}: {state.problem}")


def _state(name: str) -> listing.State:
    try:
        return listing.state(compose([f"env={name}"]).env)
    except ConfigError as error:
        return listing.State(problem=str(error))


def _prune(days: int, dry_run: bool) -> None:
    verb, total = "Would delete" if dry_run else "Deleted", 0
    for each in slots.prune(days, dry_run):
        total += each.size
        facts = f"{filesize.decimal(each.size)}, last used {each.idle_days:.0f} days ago"
        _print(f"Kept {each.title}: a run is using it" if each.in_use else f"{verb} {each.title} ({facts})")
    _print(f"{verb} {filesize.decimal(total)} in all." if total else f"Nothing to delete with --days {days}.")
