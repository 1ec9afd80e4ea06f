import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pronk.system import heap

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

FAULTS = """
import resource
from pronk.system.heap import claim, keeping_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = b"x" * 100_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory():
    guest = min(faults(), faults())
claim()
with keeping_freed_memory():
    first, again = faults(), faults()
print(guest, first, again, faults())
"""
HOLES = """
import psutil
from pronk.system.heap import Trimmer

resident = lambda: psutil.Process().memory_info().rss >> 20
blocks = [b"x" * 100_000 + bytes([index % 256]) for index in range(2_000)]
del blocks[::2]
before = resident()
Trimmer(seconds=3_600)()
early = resident()
Trimmer(seconds=0)()
print(before - early, before - resident())
"""
COLLECTED = """
import gc, weakref
import pronk.cli

class Cycle:
    pass

assert pronk.cli.main() == 0
cycle = Cycle()
cycle.itself, watched = cycle, weakref.ref(cycle)
gc.collect()
del cycle
gc.collect()
print(gc.get_freeze_count() > 10_000, watched() is None)
"""


def printed(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True).stdout


@needs_glibc
def test_freed_memory_is_kept_only_during_a_job_in_pronks_own_process():
    guest, first, again, after = map(int, printed(FAULTS).split())
    assert again * 10 < min(guest, first, after)


@needs_glibc
def test_holes_in_the_heap_are_given_back_once_a_trim_is_due():
    early, due = map(int, printed(HOLES).split())
    assert early < 5
    assert due > 80


def test_the_command_exempts_its_start_up_from_collection_and_nothing_later():
    job = ["algo=ppo", "total_steps=1", "eval.episodes=0", "tracking.enabled=false", "report.progress=false"]
    assert printed(COLLECTED, *job).split()[-2:] == ["True", "True"]


def test_an_older_glibc_is_given_a_threshold_that_it_takes(monkeypatch):
    taken = {}

    def mallopt(option, value):
        """As before 2.35."""
        if option == heap.M_MMAP_THRESHOLD and value > 32 * heap.MB:
            return 0
        taken[option] = value
        return 1

    monkeypatch.setattr(heap, "GLIBC", SimpleNamespace(mallopt=mallopt, malloc_trim=lambda _: 0))
    monkeypatch.setattr(heap, "_claimed", SimpleNamespace(is_set=lambda: True))
    with heap.keeping_freed_memory():
        assert taken[heap.M_MMAP_THRESHOLD] == 32 * heap.MB


@pytest.mark.full
def test_a_brief_command_exempts_its_imports_from_collection():
    assert printed(COLLECTED, "check", "algo=ppo").splitlines()[-1].startswith("True")
