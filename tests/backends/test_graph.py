"""The step as a GPU takes it. On the CPU the graph's calls are made one by one. It needs neither Ray nor MLflow."""

import contextlib
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

from helpers import LOCAL, ROOT, SMALL, checkpoint, child_environment, configure, quick, rows
from pronk.compiler.play import graph
from pronk.engines import native
from pronk.runs.preflight import backend

NO_CUDA = pytest.mark.skipif(not torch.version.cuda or not torch.cuda.is_available(), reason="needs a CUDA device")
REPLAYED = "pipeline=transitions pipeline.warmup=0 model.hidden=[16] algo.updates_per_step=0.1"
QUICKEST = ("algo=dqn pipeline", "algo=ppo algo._target_=habits:TorchNoise")
JOBS = [
    "algo=impala model=lstm algo.entropy_coeff=[[0,0.1],[200,0]]",
    "algo=appo algo.kl_coeff=1 algo.kl_target=0.01 env=pendulum model.memory=gru",
    "algo=ppo algo.minibatch_size=24 algo.kl_stop=1 env.id=toys:Shapes-v0 env.kwargs.obs=mixed",
    "algo=ppg algo.policy_iterations=2 model.layer_norm=true",
    "algo=ppo engine.precision=bf16 algo.lr=1e-5",
    f"algo=dqn {REPLAYED} pipeline.prioritized=true",
    f"algo=sac env=pendulum {REPLAYED}",
    f"algo=td3 env=pendulum {REPLAYED}",
    "algo=ppo algo._target_=habits:TorchNoise",
    "algo=ppo algo._target_=habits:RunningMean",
    "algo=ppo algo._target_=habits:Empty",
    "algo=awr",
    "algo=ppo algo.optimizer=adamw algo.weight_decay=0.1",
    "algo=ppo algo.optimizer={_target_:torch.optim.SGD,momentum:0.9}",
    f"algo=sac env=pendulum algo._target_=own_critic:Xqc {REPLAYED}",
    "algo=dqn algo._target_=c51:C51 pipeline=transitions pipeline.warmup=0 algo.updates_per_step=0.1",
    f"algo=dqn model.memory=gru algo.sequence_length=8 algo.burn_in=2 {REPLAYED}",
    "algo=ppo algo._target_=dependent_actions:DependentPpo env.id=dependent_actions:Depot",
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_CUDA)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # With it, convolutions round to 10 bits.
    if request.param == "cpu":
        monkeypatch.setattr(native, "_player", lambda job, policies, *_: graph.GraphPlayer(policies.device))
        monkeypatch.setattr(backend, "in_bf16", lambda *_: False)
    return f"device={request.param}"


@pytest.mark.parametrize(
    "job",
    [one if one.startswith(QUICKEST) or "Empty" in one else pytest.param(one, marks=pytest.mark.full) for one in JOBS],
)
def test_a_run_learns_what_it_learns_on_torch(job, device, examples):
    job = [*job.split(), device, "total_steps=300", "eval.episodes=0", "algo.adam_eps=1e-3"]
    runs = [quick(*job, f"engine.backend={name}") for name in ("compiled", "torch")]
    assert runs[0].backend == "compiled"
    ours, theirs = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)
    ours, theirs = ({name: one for name, one in rows(run.run_dir)[-1].items() if "loss/" in name} for run in runs)
    assert ours and ours == pytest.approx(theirs, rel=0.02, abs=1e-3)


@pytest.mark.full
def test_the_jobs_with_a_users_loss_keep_their_tensors_on_the_device():
    jobs = [f"algo._target_={job.partition('_target_=')[2]}" for job in JOBS if "habits" in job]
    common = ["algo=ppo", "device=cuda", "tracking.enabled=false", *LOCAL, *SMALL, "total_steps=128"]
    variables = child_environment(PRETEND_CUDA="1")
    variables["PYTHONPATH"] = f"{ROOT / 'tests/support/pretend_cuda'}:{ROOT / 'tests/support'}"
    script = f"import pronk\nfor job in {jobs}: pronk.train([*{common}, job])"
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


def test_a_failed_capture_leaves_the_stream_and_the_generators_as_they_were(monkeypatch):
    """torch's own context runs here, on stand-ins for the driver's objects."""
    streams = []

    class OnStream(contextlib.AbstractContextManager):
        def __init__(self, stream):
            self.stream = stream

        def __enter__(self):
            self.before = list(streams)
            streams.append(self.stream)

        def __exit__(self, *error):
            streams[:] = self.before

    failing = Mock(**{"capture_end.side_effect": RuntimeError("operation failed during capture")})
    default, own = Mock(), Mock()
    parts = {"CUDAGraph": lambda: failing, "Stream": Mock(), "stream": OnStream, "default_generators": [default]}
    for name, part in (parts | {"current_device": lambda: 0, "synchronize": Mock(), "empty_cache": Mock()}).items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(torch._C, "_host_emptyCache", Mock(), raising=False)
    with pytest.raises(RuntimeError, match="during capture"):
        graph.capture(lambda: None, [own])
    assert failing.capture_begin.called and not streams
    for generator in (default, own):
        generator.graphsafe_set_state.assert_called_once_with(generator.clone_state.return_value)


@pytest.mark.parametrize(("version", "name"), [("2.12.1", "torch"), ("2.13.0", "compiled")])
def test_an_older_torch_captures_nothing_while_an_env_may_draw_on_another_thread(version, name, monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    config = configure("env.id=batches:Walks", "env.vectorization=batched", "collection=local_async")
    assert backend.choose_backend(config, {"default": Mock(memory="none")}, "cuda").name == name


def test_a_step_that_cannot_be_captured_learns_on_torch(device, monkeypatch):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing\nMore lines")

    monkeypatch.setattr(graph.Graph, "__init__", refuse)
    result = quick("algo=ppo", device)
    assert result.backend == "torch" and result.backend_reason.endswith("when stream is capturing)")
    assert result.updates == quick("algo=ppo", device, "engine.backend=torch").updates


def test_a_graph_that_gives_other_numbers_is_not_used(device, monkeypatch):
    def spoiled(self, loop, memory, real=graph.Graph._copy):
        real(self, loop, memory)
        memory[loop.targets[0].place.buffer].zero_()

    monkeypatch.setattr(graph.Graph, "_copy", spoiled)
    runs = [quick("algo=ppo", device, "total_steps=128", f"engine.backend={name}") for name in ("auto", "torch")]
    assert "gives other numbers" in runs[0].backend_reason
    weights = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)
