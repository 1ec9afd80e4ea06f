"""What pronk asks of Slurm's commands, with small scripts in their place."""

import os
import sys
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL
from pronk.commands import launch
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.sweeps.executors import schedulers
from pronk.sweeps.executors import slurm as executors
from pronk.sweeps.grid import Grid

# A job is on the cluster `far`, and runs for three looks at the queue. sbatch fails at the calls that `refusals` lists.
SLURM = f"""#!{sys.executable} -S
import os, sys
name, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
print(name, *arguments, file=open("calls", "a"), flush=True)
calls = [line.split()[0] for line in open("calls")]
if name == "sbatch":
    if str(calls.count("sbatch")) in open("refusals").read().split():
        sys.exit("QOSMaxSubmitJobPerUserLimit")
    print(f"Submitted batch job {{len(calls)}} on cluster far")
    print(len(calls), file=open("jobs", "a"))
if name == "squeue" and "-M" in arguments:
    print("CLUSTER: near\\n999 RUNNING\\n\\nCLUSTER: far")
    for job in map(int, open("jobs")):
        state = "RUNNING" if calls[job:].count("squeue") < 3 else "OUT_OF_MEMORY"
        print(*(f"{{job}}{{task}} {{state}}" for task in ("", "_0", "_1")), sep="\\n")
"""


@pytest.fixture(autouse=True)
def slurm(monkeypatch):
    Path("bin").mkdir()
    Path("jobs").touch()
    Path("refusals").touch()
    for command in ("sbatch", "srun", "squeue", "scancel"):
        Path("bin", command).write_text(SLURM)
        Path("bin", command).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.setattr(schedulers.Slurm, "poll_seconds", 0)


def calls(command):
    return [line.split()[1:] for line in Path("calls").read_text().splitlines() if line.startswith(command)]


def sweep_of(count, most, clusters="far"):
    arguments = [*QUIET, *LOCAL, *SMALL, f"seed=range({count})", "hydra/launcher=submitit_slurm"]
    arguments.append(f"+hydra.launcher.additional_parameters.clusters='{clusters}'")
    plan = launch.interpret(arguments, True, [], opens_env=False)
    folder = Folder.create("sweep", "sweep", sweep={})
    grid = Grid(folder, lambda: plan, plan.settings)
    grid.add(plan.grid())
    pool = executors.SlurmExecutor(plan.launcher, folder, grid.configs, most, Signals())
    return plan.launcher, pool, grid


@pytest.mark.parametrize("clusters", ["far", "near,far"])
def test_jobs_on_another_cluster_are_followed_and_cancelled_there(clusters):
    launcher, pool, grid = sweep_of(1, 1, clusters)
    pool._submit([grid.next()])
    (job,) = Folder(Path("sweep")).manifest["submitted"]
    with pytest.raises(pronk.Refused, match=f"scancel -M far {job}$"):
        executors.refuse_while_jobs_run(Folder(Path("sweep")), launcher)
    assert not pool._ended()
    pool.close()
    assert calls("scancel") == [["-M", "far", job]] and calls("squeue")[0][-2:] == ["-M", clusters]


def test_a_refusal_in_mid_sweep_cancels_nothing_and_the_job_is_sent_later():
    Path("refusals").write_text("2 3")
    _, pool, grid = sweep_of(3, 2)
    ended = [(task.folder.index, result.error) for task, result in pool.run(grid.next, 3)]
    assert [index for index, _ in ended] == [0, 1, 2] and all("mem_gb" in error for _, error in ended)
    assert len(calls("sbatch")) == 4 and not calls("scancel")


@pytest.mark.parametrize(("refusals", "tries"), [("1", 1), ("2 3 4", 4)])
def test_a_sweep_stops_if_slurm_refuses_its_first_jobs_or_goes_on_refusing(refusals, tries):
    Path("refusals").write_text(refusals)
    _, pool, grid = sweep_of(2, 1)
    with pytest.raises(pronk.Refused, match="QOSMaxSubmitJobPerUserLimit"):
        list(pool.run(grid.next, 2))
    assert len(calls("sbatch")) == tries
