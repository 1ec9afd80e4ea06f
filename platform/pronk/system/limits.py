"""The memory that this process may use: the machine's, within the limits of its container or its Slurm job."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller. Version 2 names none.


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this cgroup and those above. A container's is at the root, a Slurm job's part way down."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        for controller in LIMIT_FILES.keys() & controllers.split(","):
            for group in (Path(own), *Path(own).parents):
                file = CGROUPS / controller / group.relative_to("/") / LIMIT_FILES[controller]
                if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit)


def _slurm_limits() -> Iterator[int]:
    """Yield Slurm's limit, which it may enforce without a cgroup. Slurm gives MiB, and 0 for all that the node has."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    if mib := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield mib * 2**20
