"""Which back end runs, and that a run does not depend on it."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch

import pronk
from helpers import ALGOS, LOCAL, QUIET, ROOT, SMALL, checkpoint, child_environment, quick, result_of, rows
from pronk.cli import main
from pronk.compiler.play.player import CpuPlayer
from pronk.compiler.trace import tracer
from pronk.errors import NotFinite

full = pytest.mark.full
RECORDED = "its step can be recorded"


@pytest.mark.parametrize(
    ("job", "backend", "reason"),
    [
        pytest.param(
            "model.hidden=[3,4,5] model.activation=silu model.layer_norm=true env=pendulum",
            "compiled",
            RECORDED,
            marks=full,
        ),
        pytest.param("algo._target_=extensions:Scripted", "compiled", RECORDED, marks=full),
        ("model.encoder={_target_:extensions.Encoder,width:3}", "compiled", RECORDED),
        pytest.param("algo._target_=extensions:Errorless", "compiled", RECORDED, marks=full),
        pytest.param("algo=ppo algo._target_=extensions:Doubled", "compiled", RECORDED, marks=full),
        pytest.param("algo=ppo algo._target_=extensions:Tempered algo.goal=1", "compiled", RECORDED, marks=full),
        ("algo=dqn pipeline=transitions pipeline.warmup=0 algo._target_=extensions:Hopeless", "compiled", RECORDED),
        ("algo=awr", "compiled", RECORDED),
        ("algo=qlearning", "compiled", RECORDED),
        pytest.param("model=gru", "compiled", RECORDED, marks=full),
        pytest.param("env.id=toys:Shapes-v0 env.kwargs.obs=grid", "compiled", RECORDED, marks=full),
        ("engine.precision=bf16", "torch", "engine.precision is bf16"),
    ],
)
def test_auto_says_what_it_chose_and_compiled_is_refused_where_it_cannot_run(job, backend, reason, examples, capsys):
    result = quick(*job.split(), "total_steps=256", "report.progress=true")
    assert result.backend == backend and reason in result.backend_reason
    assert f"{backend}, since {result.backend_reason}" in capsys.readouterr().out
    if backend == "torch":
        with pytest.raises(pronk.Refused, match=rf"{reason}\. Set engine\.backend=auto"):
            quick(*job.split(), "engine.backend=compiled")


@pytest.mark.parametrize(
    "job",
    [
        pytest.param("env=pendulum", marks=full),
        pytest.param("model.layer_norm=true", marks=full),
        "model=lstm",
        pytest.param("model=transformer model.memory_steps=4", marks=full),
        "env.id=toys:Shapes-v0 env.kwargs.obs=grid",
        pytest.param("env.id=toys:Shapes-v0 env.kwargs.obs=channels_first", marks=full),
        pytest.param("model.encoder={_target_:extensions.Transposed}", marks=full),
        "model.encoder={_target_:extensions.Transposed} algo._target_=extensions:Shifts",
    ],
)
def test_workers_act_with_the_weights_that_the_learner_has(job):
    """With one step on each batch, the policy that learns is the one that acted, so the KL between them is 0."""
    one_step = ["algo=ppo", "algo.epochs=1", "algo.minibatch_size=64", "algo.lr=3e-3", "report.every_steps=1"]
    logged = rows(quick(*one_step, *job.split(), "total_steps=320", "eval.episodes=0").run_dir)
    divergences = [row["loss/kl"] for row in logged if "loss/kl" in row]
    assert len(divergences) >= 5 and max(divergences) < 1e-7


def test_a_loaded_policys_spare_head_is_left_as_it_was():
    ppg = quick("algo=ppg", "algo.policy_iterations=2")
    runs = [ppg, quick("algo=ppo", f"policies.load.default={ppg.run_dir}")]
    assert runs[1].backend == "compiled"
    before, after = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    assert torch.equal(before["aux_head.weight"], after["aux_head.weight"])


def test_a_callback_that_sets_a_key_at_each_report_leaves_the_job_compiled():
    class Steers(pronk.Callback):
        def on_report(self, metrics, run):
            updates = metrics["speed/updates"]
            run.set("env.schedule.length", 0.5 + updates / 100)
            if updates > 16:
                run.set("algo.lr", 1e-3 / updates)
                run.set("algo.value_coeff", 1 / updates)

    job = ["algo=ppo", "env.schedule.length=0.5", "total_steps=1400", "report.every_steps=1", "eval.episodes=0"]
    runs = [quick(*job, f"engine.backend={name}", callback=Steers()) for name in ("compiled", "torch")]
    assert runs[0].updates > 22
    weights = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_the_advice_after_a_fallback_points_to_its_cause():
    result = quick("algo._target_=extensions:Slow", "total_steps=900", "eval.episodes=0")
    assert result.bottleneck == "learner" and "fell back to torch" in result.advice


def test_a_long_recording_says_so_and_a_signal_ends_it(monkeypatch, capsys):
    """The signal comes as the recording is announced."""
    monkeypatch.setattr(tracer, "MANY_STATEMENTS", 100)
    monkeypatch.setattr(CpuPlayer, "make_tape", lambda *_: pytest.fail("the recording went on"))
    monkeypatch.setattr(tracer.log, "filters", [lambda record: "Recording" not in record.msg or not terminate()])

    def terminate():
        signal.raise_signal(signal.SIGTERM)

    job = ["model=lstm", "engine.backend=compiled", "run_dir=run"]
    assert main([*QUIET, *LOCAL, *SMALL, *job]) == 128 + signal.SIGTERM
    assert "Recording a long step" in capsys.readouterr().err
    assert result_of("run")["updates"] == checkpoint("run")["progress"]["updates"] == 1


@pytest.mark.parametrize(("lag", "interval"), [(0, 1), pytest.param(1, 2, marks=full)])
def test_lag_counts_the_updates_on_replayed_transitions(lag, interval):
    job = ["algo=dqn", "pipeline=transitions", "pipeline.warmup=0", "algo.updates_per_step=0.25", "model.hidden=[8]"]
    job += ["collection=local_async", f"collection.fixed_lag={lag}", f"pipeline.broadcast_interval={interval}"]
    result = quick(*job, f"pipeline.max_lag={lag + interval - 1}", "engine.backend=torch", "eval.episodes=0")
    rounds = lag + interval  # of 14 to 16 updates each, between a version and the storing of its last rollout
    assert 14 * rounds <= result.lag_max <= 16 * rounds and result.steps["dropped"] <= 64 * (1 + lag)


def test_numbas_own_switch_is_heeded(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert quick().weights_sha256 == quick("engine.backend=torch").weights_sha256


def shape_of(state):
    if isinstance(state, dict):
        return {key: shape_of(one) for key, one in state.items() if key != "progress"}
    if isinstance(state, list):
        return [shape_of(one) for one in state]
    return (state.shape, state.dtype) if isinstance(state, torch.Tensor) else type(state)


@pytest.mark.parametrize("algo", [one if one == "appo" else pytest.param(one, marks=full) for one in ALGOS])
def test_both_log_and_save_the_same_and_resume_each_others_runs(algo):
    job = [f"algo={algo}", "env=pendulum", "total_steps=320", *["algo.policy_iterations=2"] * (algo == "ppg")]
    runs = {backend: quick(*job, f"engine.backend={backend}") for backend in ("torch", "compiled")}

    def assert_alike():
        saved = [checkpoint(run.run_dir) for run in runs.values()]
        assert shape_of(saved[0]) == shape_of(saved[1])
        torch.testing.assert_close(*(one["policies"]["default"]["weights"] for one in saved), atol=1e-3, rtol=1e-3)
        assert len({frozenset(name for row in rows(run.run_dir) for name in row) for run in runs.values()}) == 1

    assert_alike()
    for run, other in zip(runs.values(), reversed(runs), strict=True):
        assert pronk.train([f"resume={run.run_dir}", f"engine.backend={other}", "total_steps=512"]).backend == other
    assert_alike()


@pytest.mark.full
@pytest.mark.parametrize("learners", ["allreduce", pytest.param("ps_sync", marks=full)])
@pytest.mark.parametrize("algo", [pytest.param("algo=ppo", marks=full), "algo._target_=habits:Counts"])
def test_several_learners_take_the_same_steps_on_both(learners, algo):
    job = ["algo=ppo", algo, "env=pendulum", "algo.minibatch_size=24", "total_steps=256", f"learners={learners}"]
    saved = [checkpoint(quick(*job, f"engine.backend={backend}").run_dir) for backend in ("torch", "compiled")]
    torch.testing.assert_close(*(one["policies"]["default"]["weights"] for one in saved), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backend", ["torch", "compiled"])
def test_a_loss_that_is_not_finite_is_named(backend):
    job = ["model.normalize_rewards=false", "pipeline.stages=[{_target_:extensions.no_rewards,value:1e30}]"]
    with pytest.raises(NotFinite, match="loss/value of policy default became inf in update 1"):
        quick(*job, f"engine.backend={backend}")


@full
def test_threads_do_not_change_a_run():
    job = ["algo=ppo", "collection.num_envs=64", "collection.rollout_length=32", "total_steps=6000"]
    assert len({quick(*job, f"engine.threads={threads}").weights_sha256 for threads in (1, 2, 5)}) == 1


@full
def test_an_install_that_cannot_be_written_compiles_once_and_says_so(tmp_path):
    package = shutil.copytree(ROOT / "platform/pronk", tmp_path / "site/pronk", ignore=shutil.ignore_patterns("__py*"))
    shutil.copytree(ROOT / "conf", package / "conf")
    (package / "kernels/__pycache__").touch()  # a file in the folder's place stops root too
    variables = child_environment(XDG_CACHE_HOME=str(tmp_path / "cache")) | {"PYTHONPATH": os.fspath(package.parent)}
    variables.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-m", "pronk", *QUIET, *LOCAL, *SMALL]
    said = [subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stderr for _ in range(2)]
    assert [text.count("Compiling") for text in said] == [1, 0]
