"""How much memory and how many CPUs this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from .errors import DensifyError, format_bytes

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_SURELY_FITS = 64 << 20  # bytes; for less than this, asking the system would cost more than allocating


def _cgroup_values(controller: str, name: str) -> Iterator[list[str]]:
    """Yield the fields of a control file in our cgroup and each ancestor. Version 2 has no controller."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                for folder in (own, *own.parents):
                    with suppress(OSError):
                        yield (_CGROUPS / controller / folder / name).read_text().split()


def usable_memory() -> int:
    """Return the least of physical memory, the cgroup limit and the address-space limit, in bytes."""
    limits: list[int] = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for fields in (*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")):
        limits.extend(int(field) for field in fields if field.isdigit())
    return min(limit for limit in limits if limit > 0)


def check_fits(nbytes: int, what: str) -> None:
    """Refuse what cannot fit. A system that overcommits would grant it, and then end the process."""
    if nbytes > _SURELY_FITS and nbytes > (memory := usable_memory()):
        raise DensifyError(
            f"{what} would take {format_bytes(nbytes)}, and this process may use {format_bytes(memory)}"
        )


def usable_cpus() -> int:
    """Return the least of the CPU affinity and the cgroup quota."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    version_1 = zip(
        _cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us"), strict=False
    )
    for quota, period in (*_cgroup_values("", "cpu.max"), *(quota + period for quota, period in version_1)):
        if quota.isdigit():
            counts.append(math.ceil(int(quota) / int(period)))
    return max(1, min(counts))
