"""The CPU time that Linux's control groups allow this process, as with `docker run --cpus=2`.

A quota leaves every core in the affinity mask. Threads beyond it only get the whole process paused.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

PROCESS = Path("/proc/self")


def _lines(name: str) -> list[str]:
    try:
        return (PROCESS / name).read_text(errors="replace").splitlines()
    except OSError:  # not Linux, or no /proc
        return []


def _groups() -> Iterator[Path]:
    """The folders of this process's CPU control group and of its ancestors, as far as they are mounted."""
    own = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = Path(path)
        elif "cpu" in controllers.split(","):
            own["cgroup"] = Path(path)
    for line in _lines("mountinfo"):
        mount, _, system = line.partition(" - ")
        root, folder = mount.split()[3:5]  # a container mounts only its own part of the tree
        kind, *_, options = system.split()
        has_cpu = kind == "cgroup2" or "cpu" in options.split(",")
        if kind in own and has_cpu and own[kind].is_relative_to(root):
            group = own[kind].relative_to(root)
            yield from (folder / level for level in (group, *group.parents))


def _quota(group: Path) -> float:
    """Version 2 has the time and its period in one file, and version 1 in two. No limit is `max` or -1."""
    try:
        names = ["cpu.max"] if (group / "cpu.max").exists() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        time, period = " ".join((group / name).read_text() for name in names).split()
    except (OSError, ValueError):  # the group has no CPU controller, or a sandbox hides it
        return math.inf
    return int(time) / int(period) if time.isdecimal() else math.inf


def cpu_quota() -> float:
    """In cores, and infinite if there is none. The smallest quota on the way to the root holds."""
    return min(map(_quota, _groups()), default=math.inf)
