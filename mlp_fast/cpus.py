"""How many threads this process can really keep running."""

import math
import os
from pathlib import Path

FORKED_WITHOUT_EXEC = 0x40


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def quota(root: Path = Path("/")) -> float:
    """The tightest CPU quota of this process's control groups, in CPUs."""
    limits = [math.inf]
    groups = {Path(line.split(":")[-1].lstrip("/")) for line in _read(root / "proc/self/cgroup")}
    for group in {each for path in groups for each in (path, *path.parents)}:
        old = root / "sys/fs/cgroup/cpu" / group
        version1 = _read(old / "cpu.cfs_quota_us") + _read(old / "cpu.cfs_period_us")
        for fields in (_read(root / "sys/fs/cgroup" / group / "cpu.max"), version1):
            if len(fields) == 2 and fields[0].isdigit():
                limits.append(int(fields[0]) / int(fields[1]))
    return min(limits)


def cores(root: Path = Path("/")) -> int:
    """Physical cores. One thread keeps a core's multipliers busy, so a second on it only adds overhead."""
    siblings = root.glob("sys/devices/system/cpu/cpu*/topology/thread_siblings_list")
    return len({path.read_text() for path in siblings}) or os.cpu_count() or 1


def was_forked() -> bool:
    # The process's name, in brackets, may hold spaces; the flags are the seventh field after it.
    fields = " ".join(_read(Path("/proc/self/stat"))).rpartition(")")[2].split()
    return bool(fields) and bool(int(fields[6]) & FORKED_WITHOUT_EXEC)


def budget() -> int:
    """A forked child gets one thread: GNU OpenMP hangs there if the parent ever ran a team."""
    if was_forked():
        return 1
    return max(1, round(min(quota(), os.cpu_count() or 1)))
