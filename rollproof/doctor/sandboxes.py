"""The REPLs and the container engines."""

import tempfile

from rollproof.doctor.finding import Finding, UnusableError, output_of, python_says
from rollproof.errors import ConfigError
from rollproof.harness.bubblewrap import HOW_TO_GET
from rollproof.harness.cpython import working_command

_MONTY = """
import pydantic_monty as monty

with monty.Monty() as pool, pool.checkout() as session:
    assert session.feed_run("6 * 7") == 42
print(monty.__version__)
"""
_NOT_FOUND = 127


async def monty() -> Finding:
    return Finding("ok", f"{await python_says(_MONTY)} runs code")


async def bubblewrap() -> Finding:
    try:
        program, *_ = await working_command()
    except ConfigError as error:
        raise UnusableError(str(error).partition(": ")[2].removesuffix(f". {HOW_TO_GET}")) from None
    return Finding("ok", f"{await output_of(program, '--version')} runs CPython")


async def docker() -> Finding:
    """A client alone is of no use, so this asks the engine."""
    version = await output_of("docker", "version", "--format", "{{.Server.Version}}")
    return Finding("ok", f"engine {version} answers")


async def podman() -> Finding:
    facts = await output_of("podman", "info", "--format", "{{.Version.Version}} {{.Host.ServiceIsRemote}}")
    version, _, remote = facts.partition(" ")
    if remote == "true":
        return Finding("ok", f"engine {version} answers")
    # `info` succeeds where no container can start. A runtime that has made one, on an empty root, misses its program.
    limits = ("--network=none", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        run = ("run", "--rm", *limits, "--rootfs", root, "/nothing")
        try:
            await output_of("podman", *run, expect=_NOT_FOUND)
        except UnusableError as error:
            if "cgroup" not in str(error):
                raise
            await output_of("podman", "--runtime=runc", *run, expect=_NOT_FOUND)  # as terminal-bench then does
    return Finding("ok", f"{version} starts containers")
