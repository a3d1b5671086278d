"""One attempt to fill a virtual environment with uv."""

import sys
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

import uv
from packaging.requirements import InvalidRequirement

from rollproof.errors import RunError
from rollproof.pins import commands, content, locks, trees, verifiers
from rollproof.pins.interpreters import python_for
from rollproof.pins.manifest import ENVKIT_NAME, Lock
from rollproof.pins.pin import Pin


class InstallError(RunError):
    """The pinned files are here, but cannot be installed: a conflict, a failed build or a stale lock file."""


class Build:
    def __init__(self, pin: Pin, envkit: Path | None, venv: Path, scratch: Path) -> None:
        self._pin, self._venv, self._scratch = pin, venv, scratch
        self._python = venv / "bin" / "python"
        self._pins = {each.name: each for each in (pin, *pin.dependencies) if each.manifest}
        self._manifests = {name: each.manifest for name, each in self._pins.items() if each.manifest}
        self._folders = {name: trees.stage(each, scratch) for name, each in self._pins.items()}
        if envkit:
            self._folders[ENVKIT_NAME] = scratch / "envkit"
            content.copy(envkit, scratch / "envkit")
        self._asked = [
            each for name, own in self._manifests.items() for each in own.requirements(self._pins[name].extras)
        ]

    def run(self) -> list[str]:
        """Returns everything that was installed, as `name==version`."""
        self._fill(self._pin.python)
        if verifiers.BRIDGE_NAME in self._folders and (bound := verifiers.missing_python_bound(self._venv)):
            self._fill(python_for([bound, *(own.requires_python for own in self._manifests.values())]))
        return self._pip("list", "--format=freeze")

    def _fill(self, python: str) -> None:
        self._uv("venv", "--no-project", "--clear", "--python", python or sys.executable, self._venv)
        lock = self._pin.lock
        try:
            if lock is None:
                self._install(self._folders)
                if verifiers.BRIDGE_NAME in self._folders and (
                    bounds := verifiers.missing_bounds(self._venv, self._pin.name)
                ):
                    self._install(self._folders, "--exact", constraints=bounds)
            elif lock.name == "uv.lock":
                self._install_uv_lock(lock)
            else:
                self._install_versions(lock)
        except (tomllib.TOMLDecodeError, InvalidRequirement) as error:
            raise InstallError(f"could not install {self._pin.name}: its lock file cannot be read: {error}") from None

    def _install_uv_lock(self, lock: Lock) -> None:
        """What the lock covers is installed as it says. Only envkit and `env.depends_on` are resolved, around that."""
        entries = locks.local_packages(lock)
        covered = (self._manifests.keys() & entries.keys()) | {self._pin.name}
        for name in sorted(covered):
            own, extras = self._manifests[name], self._pins[name].extras
            self._ensure_fresh(lock, locks.differences(entries[name], own, extras) if name in entries else {name})
        root = trees.workspace_root(self._pin, self._folders[self._pin.name])
        if not (root / lock.name).exists():  # a workspace's, or one that git ignores
            (root / lock.name).write_text(lock.text, "utf-8")
        omitted = [f"--{'no-emit-package' if name in entries else 'prune'}={name}" for name in self._folders]
        export = ("export", "--frozen", "--no-default-groups", "--format=pylock.toml", "--python", self._python)
        exported = root / "pylock.rollproof.toml"  # beside the lock, whose relative paths it keeps
        self._uv(*export, "--project", root, "--package", self._pin.name, *omitted, "--output-file", exported)
        self._pip("install", "--requirements", exported)
        exported.unlink()
        locked = self._pip("freeze")
        self._install(self._folders.keys() - covered, constraints=locked)
        self._install(covered, "--no-deps")

    def _install_versions(self, lock: Lock) -> None:
        assert self._pin.manifest
        locked = [each for each in locks.versions(lock) if each.name not in self._folders]
        elsewhere = {name for name, source in self._pin.manifest.sources.items() if "index" not in source}
        wanted = {each.name for each in self._pin.manifest.requirements() if not each.url} - elsewhere
        self._ensure_fresh(lock, wanted - self._folders.keys() - {each.name for each in locked})
        self._install(self._folders, constraints=map(str, locked))

    def _ensure_fresh(self, lock: Lock, differing: set[str]) -> None:
        if differing:
            raise InstallError(
                f"could not install {self._pin.name}: its {lock.name} no longer matches pyproject.toml on "
                f"{', '.join(sorted(differing))}. Renew it{' with `uv lock`' if lock.name == 'uv.lock' else ''}"
            )

    def _install(self, names: Collection[str], *options: str, constraints: Iterable[str] = ()) -> None:
        """Each local package is named by its folder at every step, so that no index is ever asked for its name."""
        urls = {name: folder.as_uri() for name, folder in self._folders.items()}
        asked = [each for each in self._asked if each.name in urls]
        wanted = [urls[name] for name in sorted(names)] + [
            str(each) for each in asked if not each.url and each.name in names
        ]
        by_url = [f"{each.name}[{','.join(each.extras)}] @ {urls[each.name]}" for each in asked if each.url]
        local = [f"{name} @ {url}" for name, url in urls.items()]
        files = {"constraints": [*constraints, *local], "build-constraints": local, "overrides": by_url}
        for option, lines in files.items():
            (self._scratch / f"{option}.txt").write_text("\n".join(lines), "utf-8")
        # As URLs, since uv splits these options' values at spaces.
        given = [f"--{option}={(self._scratch / f'{option}.txt').as_uri()}" for option, lines in files.items() if lines]
        unsourced = set(urls).union(*(own.local_names() for own in self._manifests.values()))
        given += [f"--no-sources-package={name}" for name in sorted(unsourced)]
        if wanted := [*wanted, *filter(None, [self._pin.requirement]), *self._pin.also_install]:
            self._pip("install", "--no-editable", *options, *given, *wanted)

    def _pip(self, action: str, *arguments: str | Path) -> list[str]:
        return self._uv("pip", action, "--python", self._python, *arguments)

    def _uv(self, *arguments: str | Path) -> list[str]:
        purpose = f"install {self._pin.name}" + (f" with its {lock.name}" if (lock := self._pin.lock) else "")
        return commands.run(purpose, uv.find_uv_bin(), "--quiet", "--color=never", *arguments, error=InstallError)
