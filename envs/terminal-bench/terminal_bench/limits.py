"""Limits on CPU, memory and processes. A runtime without the cgroups for them only warns, so they are read back."""

from dataclasses import dataclass

from envkit import OptionsError

# Prints the three in order, from cgroups of version 2 or 1.
READ = """
for files in 'cpu.max cpu/cpu.cfs_quota_us' 'memory.max memory/memory.limit_in_bytes' 'pids.max pids/pids.max'; do
  limit=none; for file in $files; do [[ -r /sys/fs/cgroup/$file ]] && read -r limit _ </sys/fs/cgroup/$file; done
  echo "$limit"
done
"""
_PERIOD = 100_000


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_mb: int
    processes: int

    @property
    def flags(self) -> list[str]:
        memory = f"{self.memory_mb}m"
        return [
            f"--cpus={self.cpus:g}",
            f"--memory={memory}",
            f"--memory-swap={memory}",
            f"--pids-limit={self.processes}",
        ]

    def confirm(self, read: list[str]) -> None:
        asked = {"CPU": self.cpus * _PERIOD + 1, "memory": self.memory_mb << 20, "processes": self.processes}
        held = zip(asked.items(), read, strict=True)
        if missing := [name for (name, most), value in held if not (value.isdigit() and int(value) <= most)]:
            raise OptionsError(
                f"The container runtime did not limit {' and '.join(missing)}, so an agent could exhaust this machine. "
                "Rootless containers need cgroups v2, with the cpu, memory and pids controllers delegated. "
                "To run without limits, set env.args.enforce_limits=false."
            )
