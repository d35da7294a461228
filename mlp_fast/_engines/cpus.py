"""How many threads this process can really keep running."""

import math
import os
from pathlib import Path

FORKED_WITHOUT_EXEC = 0x40


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _read(path: Path) -> list[str]:
    return _text(path).split()


def quota(root: Path = Path("/")) -> float:
    """The tightest CPU quota of this process's control groups, in CPUs."""
    limits = [math.inf]
    groups = {Path(line.split(":", 2)[-1].lstrip("/")) for line in _text(root / "proc/self/cgroup").splitlines()}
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


def _was_forked(process: Path) -> bool:
    # The process's name, in brackets, may hold spaces; the flags are the seventh field after it.
    fields = _text(process / "stat").rpartition(")")[2].split()
    return bool(fields) and bool(int(fields[6]) & FORKED_WITHOUT_EXEC)


def _is_idle_fork_server(process: Path) -> bool:
    """A team's threads would still be there, under the process's own name."""
    names = [_text(path) for path in process.glob("task/*/comm")]
    serves = "from multiprocessing.forkserver import" in _text(process / "cmdline") and not _was_forked(process)
    return serves and names.count(_text(process / "comm")) == 1


def budget(forked: bool) -> int:
    """A forked child gets one thread: GNU OpenMP hangs there if the parent ever ran a team."""
    if (forked or _was_forked(Path("/proc/self"))) and not _is_idle_fork_server(Path(f"/proc/{os.getppid()}")):
        return 1
    return max(1, round(min(quota(), os.cpu_count() or 1)))
