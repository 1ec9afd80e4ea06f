"""A cache that is shared, damaged or cannot be written costs a compile, and never a run."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba

from helpers import child_environment
from pronk.kernels.jit import compiled_form

PROGRAM = """
from pronk.kernels.jit import kernel

@kernel
def twice(x):
    return 2 * x

print(twice(21), "loaded" if twice.stats.cache_hits else "compiled")
"""


def run(**variables):
    variables = child_environment(NUMBA_CACHE_DIR=str(Path("cache").resolve()), **variables)
    done = subprocess.run([sys.executable, "program.py"], env=variables, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def test_each_cpu_has_its_own_entry_and_a_bad_one_is_compiled_again():
    Path("program.py").write_text(PROGRAM)
    assert [run(), run(NUMBA_CPU_NAME="generic"), run()] == ["42 compiled", "42 compiled", "42 loaded"]
    entries = [path for path in Path("cache").rglob("*.*") if path.is_file() and path.suffix != ".lock"]
    assert len(entries) == 2  # and no index, which two nodes could write at once
    for entry in entries:
        data = entry.read_bytes()
        entry.write_bytes(data[:200] + bytes(50) + data[250:])
    assert [run(), run()] == ["42 compiled", "42 loaded"]
    for entry in entries:  # a folder in its place can be neither read nor replaced, even by root
        entry.unlink()
        entry.mkdir()
    assert run() == "42 compiled"


def test_processes_that_start_together_compile_once_between_them():
    Path("program.py").write_text(PROGRAM)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: run(), range(3))) == ["42 compiled", "42 loaded", "42 loaded"]


def test_a_kernel_has_a_quick_form_even_once_it_has_been_compiled_for_other_types():
    doubled = numba.njit(lambda x: 2 * x)
    assert (doubled(1.5), compiled_form(doubled, 0)(4)) == (3, 8)
