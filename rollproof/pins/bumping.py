"""`rollproof env bump`: moving a submodule's pin, and its checkout with it."""

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.pins import commands, dependencies, submodules
from rollproof.pins.commands import git
from rollproof.pins.places import Locator
from rollproof.pins.resolver import folder_of
from rollproof.pins.submodules import Submodule


def bump(settings: EnvSettings, rev: str) -> tuple[Submodule, str]:
    """Returns the submodule as it was, and its new pin, which is staged."""
    if (submodule := submodules.find(folder := folder_of(settings))) is None:
        raise ConfigError(f"{settings.name} is a folder, not a submodule, so it has no pin to move. Try env.rev={rev}")
    repository, root = submodule.repository, submodule.repository.root
    if changed := submodule.changes():
        raise ConfigError(f"{root} has uncommitted changes: {', '.join(changed[:5])}. Commit or stash them first")
    revision = repository.at(rev)
    dependencies.package(Locator(revision), folder, f"env.path={settings.path}")
    if repository.initialised:
        if git(root, "rev-list", "-1", "HEAD", "--not", submodule.commit, revision.commit, "--glob=refs/*"):
            raise ConfigError(f"{root} has commits that are on no branch, and would be lost. Give them a branch first")
        if git(root, "rev-list", "-1", submodule.commit, "--not", revision.commit, "--glob=refs/*", check=False):
            git(root, "update-ref", f"refs/rollproof/{submodule.commit}", submodule.commit)  # it may be the user's own
        checkout = ("checkout", "--quiet", "--detach", "--no-overwrite-ignore", revision.commit)
        commands.run(f"check out {rev} in {root}", "git", "-C", root, *checkout)
    git(submodule.superproject, "update-index", "--cacheinfo", "160000", revision.commit, submodule.location)
    if (root / ".gitmodules").exists():
        commands.run(f"update the submodules of {root}", "git", "-C", root, "submodule", "update", "--recursive")
    return submodule, revision.commit
