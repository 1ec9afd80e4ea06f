"""The check of memory sees the limit of a container or of a Slurm job."""

from pathlib import Path

import pytest

import pronk
from helpers import quick
from pronk.system import limits


@pytest.fixture
def cgroups(monkeypatch):
    def lay_out(own, files):
        for name, text in {"own": own, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")

    monkeypatch.setattr(limits, "CGROUPS", Path.cwd())
    monkeypatch.setattr(limits, "OWN_CGROUPS", Path("own"))
    return lay_out


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/slurm/job_1/step_0", {"slurm/job_1/memory.max": 5000, "slurm/job_1/step_0/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/slurm/job_1", {"memory/slurm/job_1/memory.limit_in_bytes": 5000}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_a_cgroups_limit_is_found_at_any_depth(cgroups, own, files):
    cgroups(own, files)
    assert limits.memory_bytes() == 5000


@pytest.mark.parametrize("variables", [{"MEM_PER_NODE": "512"}, {"MEM_PER_CPU": "128", "CPUS_ON_NODE": "4"}])
def test_a_job_that_would_pass_slurms_limit_is_refused(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(pronk.Refused, match=r"may use 0\.5 GiB here"):
        quick("algo=dqn", "pipeline=transitions", "pipeline.capacity=2e7")
