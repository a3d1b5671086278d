"""The bubblewrap command that runs the CPython REPL's worker, and what of this machine it can see."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED, expand, home

TMP_BYTES = 64 * 2**20
HOW_TO_GET = (
    "It needs Linux, bubblewrap 0.8 or later (`apt install bubblewrap`, `dnf install bubblewrap` or "
    "`conda install -c conda-forge bubblewrap`) and the right to create namespaces, which an unprivileged container "
    "and some AppArmor profiles withhold. harness.repl=monty needs none of these."
)
_WORKER = Path(__file__).with_name("cpython_worker.py")
# Not all of /usr: images keep projects in /usr/src, and data in /usr/local and /usr/share.
_SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share/zoneinfo")
_SYSTEM_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache")


def unavailable(reason: str) -> ConfigError:
    return ConfigError(f"harness.repl=cpython cannot run here: {reason.rstrip('.')}. {HOW_TO_GET}")


def is_root() -> bool:
    """The machine's own root, who owns /proc, as opposed to the root of a rootless container."""
    return os.getuid() == 0 == Path("/proc").stat().st_uid


def command(private: Iterable[Path] = ()) -> list[str]:
    """`private` folders stay invisible even if they lie among the system's or the interpreter's files."""
    if not (program := shutil.which("bwrap")):
        raise unavailable("bwrap is not on PATH")
    python = Path(sys._base_executable).resolve()  # type: ignore[attr-defined]
    libraries = Path(sysconfig.get_path("stdlib")).resolve().parent
    # The kernel exempts root from the limit on processes, in a user namespace too, so root's worker changes its user.
    user = "--cap-add CAP_SETUID --cap-add CAP_SETGID" if is_root() else "--unshare-user --disable-userns"
    variables = {
        "PATH": "/repl:/usr/bin:/bin",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "MALLOC_ARENA_MAX": "1",  # each thread's own arena would count as 64 MB
    }
    if sysconfig.get_config_var("Py_ENABLE_SHARED"):  # the path that it was built with may be a link, or gone
        variables["LD_LIBRARY_PATH"] = str(libraries)
    return [
        *(program, "--die-with-parent", "--new-session", "--cap-drop", "ALL", *user.split()),
        *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
        *("--hostname", "repl", "--clearenv"),
        *(word for pair in variables.items() for word in ("--setenv", *pair)),
        *("--proc", "/proc", "--dev", "/dev"),
        *(word for at in ("/tmp", "/dev/shm") for word in ("--perms", "1777", "--size", str(TMP_BYTES), "--tmpfs", at)),
        *_files({python, libraries}, private),
        *("--dir", "/repl"),
        *(word for name in ("python", "python3") for word in ("--symlink", str(python), f"/repl/{name}")),
        *("--ro-bind", str(_WORKER), "/repl/worker.py", "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"),
        *(str(python), "-P", "-S", "-u", "/repl/worker.py"),
    ]


def _files(interpreter: set[Path], private: Iterable[Path]) -> list[str]:
    """The system's programs and libraries, and the interpreter's without any installed package."""
    shown = {path for path in map(Path, (*_SYSTEM, *_SYSTEM_SETTINGS)) if path.exists()} | interpreter
    links = {path: path.readlink() for path in shown if path.is_symlink() and path.resolve() in shown}
    shown -= links.keys()
    packages = [folder for path in shown for folder in path.glob("python*/*-packages")]
    own = {path.resolve() for path in (expand("~"), Path.cwd(), Path(sys.prefix), home(), SHIPPED, *private, *packages)}
    hidden = {path for path in own - shown if path.is_dir() and shown.intersection(path.parents)}
    words = [word for path, target in links.items() for word in ("--symlink", str(target), str(path))]
    for path in sorted(shown | hidden):  # a folder comes before what is in it
        words += (
            ["--tmpfs", str(path)] if path in hidden else ["--dir", str(path.parent), "--ro-bind", *[str(path)] * 2]
        )
    return [*words, *(word for path in hidden for word in ("--remount-ro", str(path)))]
