import os
import signal
from pathlib import Path

import pytest

from helpers import LOCAL, QUIET, SMALL, result_of, rows, spawned, wait_for
from pronk import Refused
from pronk.cli import main
from pronk.commands import launch
from pronk.store.folder import Folder
from pronk.sweeps.plan import job_names
from toys import trouble

JOB = [*LOCAL, *SMALL, "device=cpu", "run_dir=sweep"]


def jobs():
    return [job.path for job in Folder.open("sweep").jobs]


def names(*arguments):
    return job_names(launch.interpret(arguments, True, []).grid())


def test_the_default_sweep_and_its_overrides():
    assert names("+sweep") == [f"broadcast_interval={i},seed={s}" for i in (1, 16) for s in range(6)]
    assert names("+sweep", "++seed=7") == ["broadcast_interval=1", "broadcast_interval=16"]
    assert names("+sweep=seeds", "seed=1,1,2", "algo=glob(pp*)") == [
        f"seed={s},algo={a}" for s in (1, 2) for a in ("ppg", "ppo")
    ]


@pytest.mark.parametrize(
    ("sweep", "count"),
    [
        ("seeds", 5),
        ("study", 48),
        ("algorithms", 16),
        ("collection_modes", 16),
        ("queue_sizes", 12),
        ("broadcast_intervals", 12),
    ],
)
def test_every_ready_grid_is_valid(sweep, count):
    assert len(names(f"+sweep={sweep}")) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=range(1000000000)", "over the limit of 1000 jobs"),
        ("seed=range(40) algo.lr=range(1,40)", "over the limit of 1000 jobs"),
        ("algo.gamma=0.9,2", "algo.gamma must be at most 1"),
        ("run_dir=[a],[b]", "same for all jobs"),
        ("algo.lr=interval(0,1)", "only a search"),
        ("sweep.finalists=2", "no effect on a grid"),
        ("sweep.trials=2 sweep.max_seeds=9", "no effect on a search"),
    ],
)
def test_a_bad_sweep_is_refused_whole(arguments, message):
    with pytest.raises(Refused, match=message):
        names(*arguments.split())


@pytest.mark.parametrize("parallel", [pytest.param(1, marks=pytest.mark.full), 2])
def test_failures_show_at_once_and_stop_no_other_job(parallel, store, capsys):
    axis = "env.wrappers=" + ",".join(
        trouble(what).partition("=")[2] for what in ("raise", "nothing", "die" if parallel > 1 else "nan_obs")
    )
    assert main(["-m", axis, f"sweep.parallel={parallel}", *JOB, *store.overrides]) == 1
    out, err = capsys.readouterr()
    assert [result_of(job)["status"] for job in jobs()] == ["failed", "finished", "failed"]
    assert "ZeroDivisionError: the simulator broke" in err and err.count("failed:") == 2
    assert (out.count("1 failed"), out.count("1 lost")) == ((1, 1) if parallel > 1 else (2, 0))
    assert f"{parallel} at a time" in out
    parent, *children = store.runs()
    assert [parent.info.status, *sorted(run.info.status for run in children)] == [
        "FAILED",
        "FAILED",
        "FAILED",
        "FINISHED",
    ]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert "report/report.html" in {one.path for one in store.client.list_artifacts(parent.info.run_id, "report")}


def test_parallel_jobs_give_the_weights_of_jobs_in_turn():
    def weights(parallel):
        assert (
            main(
                [
                    "-m",
                    "seed=0,1,2",
                    *QUIET,
                    *JOB,
                    f"sweep.parallel={parallel}",
                    f"run_dir=s{parallel}",
                    "sweep.target_return=17",
                ]
            )
            == 0
        )
        assert "steps to 17" in Path(f"s{parallel}/report/report.html").read_text()
        return [result_of(job.path)["weights_sha256"] for job in Folder.open(f"s{parallel}").jobs]

    assert weights(1) == weights(2)


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "parallel"), [(signal.SIGKILL, 1), pytest.param(signal.SIGINT, 2, marks=pytest.mark.full)]
)
def test_a_killed_sweep_resumes_without_repeating_anything(number, parallel, store):
    job = [
        *JOB,
        "total_steps=6000",
        "checkpoint.every_steps=300",
        trouble("slow", at=1, seconds=0.0002),
        *store.overrides,
    ]
    with spawned("-m", "seed=range(4)", f"sweep.parallel={parallel}", *job) as process:
        wait_for(
            lambda: (
                list(Path().glob("sweep/0002*/checkpoints/step*"))
                and len(list(Path().glob("sweep/000[01]*/result.json"))) == 2
            )
        )
        os.kill(process.pid, number)
        assert process.wait(60) == (130 if parallel > 1 else -number)
    before = [(job / "result.json").read_bytes() for job in jobs()[:2]]
    begun = rows(jobs()[2])[0]
    assert Folder(jobs()[2]).outcome() == ("killed" if parallel > 1 else "unfinished")
    assert main(["resume=sweep"]) == 0
    assert [(job / "result.json").read_bytes() for job in jobs()[:2]] == before
    assert rows(jobs()[2])[0] == begun
    assert [run.info.status for run in store.runs()] == ["FINISHED"] * 5


def test_a_sweep_remembers_a_resumes_overrides_until_every_job_has_had_them(monkeypatch):
    from pronk.sweeps.executors.task import Task

    assert main(["-m", "seed=0,1", "sweep.parallel=1", *QUIET, *JOB]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(
            Task, "run", lambda *args, run=Task.run, **kwargs: signal.raise_signal(15) or run(*args, **kwargs)
        )
        assert main(["resume=sweep", "total_steps=1200"]) == 143
    assert main(["resume=sweep"]) == 0
    assert [1200 <= result_of(job)["env_steps"] < 1264 for job in jobs()] == [True, True]
    assert Folder.open("sweep").manifest["sweep"]["pending"] == []
