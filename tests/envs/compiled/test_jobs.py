"""`env.compile` in whole jobs."""

import re
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, TAXI, child_environment, quick, result_of, rows, train
from pronk.cli import main
from pronk.envs.compiled import machine
from pronk.errors import Refused
from pronk.kernels import arena
from pronk.runs.preflight import env_backend

PLAIN = "env.id=tricky:Counter"


@pytest.fixture
def any_job_is_long(monkeypatch):
    monkeypatch.setattr(env_backend, "SHORT_JOB", 0)


@pytest.mark.parametrize(
    "job",
    [
        f"algo=ppo env.id={TAXI}",
        "algo=dqn env.id=tricky:RarelyAFloat env.info=[level] env.schedule.level=[[0,1],[600,4]] pipeline.warmup=100",
        pytest.param(
            "algo=sac env.id=reach:Reach pipeline.warmup=100",
            marks=pytest.mark.full,
        ),
        pytest.param("algo=impala model=lstm env=stateless_cartpole", marks=pytest.mark.full),
        pytest.param("algo=appo env.id=quirks:Controls", marks=pytest.mark.full),
    ],
)
def test_a_compiled_job_ends_with_the_weights_and_the_metrics_of_the_job_in_python(job, examples):
    replay = ["pipeline=transitions"] if "warmup" in job else []
    runs = [train(*LOCAL[:1], *SMALL, *replay, *job.split(), f"env.compile={asked}") for asked in ("true", "false")]
    assert [result_of(run.run_dir)["env_backend"] for run in runs] == ["compiled", "python"]
    assert runs[0].weights_sha256 == runs[1].weights_sha256
    ours, theirs = ({name: one for name, one in rows(run.run_dir)[-1].items() if "episode/" in name} for run in runs)
    assert ours == theirs


@pytest.mark.parametrize(
    ("job", "name", "why"),
    [
        (PLAIN, "python", "the job has under 10,000 steps"),
        (f"{PLAIN} total_steps=1e4 collection.num_envs=64 collection.rollout_length=32", "compiled", "can be compiled"),
        ("env.id=CartPole-v1", "native", "steps its copies together"),
        ("env.id=CartPole-v1 env.compile=true", "compiled", "can be compiled"),
    ],
)
def test_the_result_says_how_the_env_ran_and_why(job, name, why):
    result = quick(*job.split())
    assert result.env_backend == name and why in result.env_backend_reason


def test_an_env_that_cannot_be_compiled_trains_in_python_and_the_summary_names_its_line(any_job_is_long, capsys):
    assert main([*LOCAL, *SMALL, "env.id=tricky:Prints", "tracking.enabled=false", "run_dir=run"]) == 0
    assert re.search(r"Env +python, since \S*tricky.py:\d+ calls print", " ".join("".join(capsys.readouterr()).split()))
    assert result_of("run")["env_backend"] == "python"


def test_a_job_that_leaves_compiled_code_midway_says_so(any_job_is_long, caplog):
    result = quick("env.id=tricky:Outgrows")
    assert result.env_backend == "python" and "more than 64 bits" in result.env_backend_reason
    assert "The env goes on in Python" in caplog.text


@pytest.mark.parametrize(
    ("job", "why"),
    [
        ("env.id=tricky:Prints", r"tricky.py:\d+ calls print"),
        ("env.vectorization=native", "steps its copies together"),
        ("+experiment=tictactoe_ppo", "only Gymnasium's single envs"),
    ],
)
def test_compile_true_refuses_a_job_before_it_starts(job, why):
    with pytest.raises(Refused, match=f"env.compile=true cannot run .*{why}"):
        train(job, "env.compile=true")
    assert not list(Path().iterdir())


def test_evaluation_plays_the_users_python(monkeypatch):
    made = []
    start = machine.Machine.__init__
    monkeypatch.setattr(machine.Machine, "__init__", lambda self, *given: made.append(start(self, *given)))
    result = quick(PLAIN, "env.compile=true", "eval.every_steps=200")
    assert pronk.evaluate(result.run_dir, episodes=2).return_mean == result.eval_return_mean == 10
    assert len(made) == 1


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("collection", ["ray_async", "local_async", "ray_sync"])
def test_workers_run_it_compiled_and_an_error_keeps_its_traceback(collection):
    job = [f"collection={collection}", "collection.workers=2", *SMALL, "env.compile=true"]
    assert train(*job, "env.id=tricky:DrawsGlobally").env_backend == "compiled"
    with pytest.raises(Exception, match="the pump has broken"):
        train(*job, "env.id=tricky:Fails", "env.kwargs.level=0", "total_steps=1e5")


@pytest.mark.full
def test_a_sweep_over_values_and_tables_compiles_once():
    """The env has a constant that no other has had, by which its code is found in the cache."""
    mark = uuid.uuid4().int % 2**52 / 2**52
    pay = f"    def pay(self, action):\n        return super().pay(action) + {mark}\n"
    Path("swept.py").write_text(f"import tricky\nclass Swept(tricky.Tabled):\n{pay}")
    job = [*QUIET, *LOCAL, *SMALL, "algo=ppo", "env.compile=true"]
    assert main(["-m", *job, "env.id=swept:Swept", "env.kwargs.level=1,2,3", "seed=0,1"]) == 0
    assert [result_of(path.parent)["env_backend"] for path in Path().glob("**/result.json")] == ["compiled"] * 6
    cached = Path(arena.advance.stats.cache_path).glob("loops.*.nbc")
    assert sum(struct.pack("d", mark) in path.read_bytes() for path in cached) == 1


def test_check_gives_the_time_of_a_step_both_ways(capsys):
    assert main(["check", PLAIN]) == 0
    out = capsys.readouterr().out
    assert re.search(r"Step +[\d.]+ us", out) and re.search(
        r"Compiled +[\d.]+ us .* agreed with Python on [\d,]+ steps", out
    )


def test_check_names_the_line_that_keeps_an_env_in_python_and_its_slowest_lines(capsys):
    assert main(["check", "env.id=tricky:Sleeps"]) == 0
    out = capsys.readouterr().out
    assert re.search(r"Compiled +no, since \S*tricky.py:\d+ calls sleep", out)
    assert re.search(r"Slowest +\d+% \S*tricky.py:\d+  time.sleep", out)


@pytest.mark.full
def test_an_env_of_the_launching_script_is_compiled_in_a_worker():
    job = [*QUIET, *SMALL, "env.id=Own-v0", "env.compile=true", "collection=ray_sync"]
    Path("script.py").write_text(
        "import gymnasium, pronk, tricky\n"
        "class Own(tricky.Counter):\n    def pay(self, action):\n        return 2.0\n"
        "gymnasium.register('Own-v0', Own)\n"
        f"if __name__ == '__main__':\n    print(pronk.train({job}).env_backend)\n"
    )
    ran = subprocess.run([sys.executable, "script.py"], env=child_environment(), capture_output=True, text=True)
    assert ran.stdout.split()[-1:] == ["compiled"], ran.stderr
