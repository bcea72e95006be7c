"""The kernel's own limits on memory and CPU, where a cgroup (version 2) has been delegated to the worker."""

import contextlib
import os
from functools import cache
from pathlib import Path

from worker.sandbox.inside.resident import MB
from worker.sandbox.provider import Resources

MOUNT = Path("/sys/fs/cgroup")
LEAF = "cowhand"  # a cgroup that limits its children may hold no process itself, so ours move here
PERIOD = 100_000  # microseconds


@cache
def delegated() -> Path | None:
    """The cgroup under which sandboxes get theirs."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        if line.startswith("0::/"):
            return take_over(MOUNT / line.removeprefix("0::/"))
    return None


def take_over(own: Path) -> Path | None:
    group = own.parent if own.name == LEAF else own
    try:
        if not _is_delegated(group) or not {"memory", "cpu"} <= set((group / "cgroup.controllers").read_text().split()):
            return None
        (group / LEAF).mkdir(exist_ok=True)
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (group / LEAF / "cgroup.procs").write_text(pid)
        (group / "cgroup.subtree_control").write_text("+memory +cpu")
    except OSError:
        return None
    return group


def create(parent: Path, name: str, resources: Resources) -> Path:
    group = parent / name
    group.mkdir()
    (group / "memory.max").write_text(str(resources.memory_mb * MB))
    (group / "cpu.max").write_text(f"{max(1000, int(resources.cpus * PERIOD))} {PERIOD}")
    with contextlib.suppress(OSError):  # a kernel that does not count swap
        (group / "memory.swap.max").write_text("0")
    return group


def joining(group: Path) -> list[str]:
    """The start of a command that runs the rest in that cgroup."""
    return ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]


def _is_delegated(group: Path) -> bool:
    """systemd marks such a cgroup. Without the mark, it is ours while the one above is not."""
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            if os.getxattr(group, mark) == b"1":
                return True
    user = os.geteuid()
    return user != 0 and group.stat().st_uid == user and group.parent.stat().st_uid != user
