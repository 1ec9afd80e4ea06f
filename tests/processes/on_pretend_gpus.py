"""The CUDA path, on two pretend GPUs. It is a script, because the pretence has to be there before torch is."""

import math
import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import ray
import sitecustomize
import torch

import pronk
from helpers import ALGOS, LOCAL, QUIET, SMALL, checkpoint, configure, quick, rows
from pronk.cli import main
from pronk.data.replay.ring import Ring
from pronk.errors import NotFinite
from pronk.learners.schemes.collectives import COLLECTIVE_TIMEOUT, Collectives, join_store, open_store
from pronk.processes.cluster.start import connect
from pronk.system.process import patched

CUDA = "device=cuda"
LARGE = "model.hidden=[1024,1024]"
RARELY = "report.every_steps=100000"


class Watch(pronk.Callback):
    """The device of each batch, and the host's waits for the device since the batch before."""

    def __init__(self):
        self.devices, self.waits = set(), []

    def on_batch(self, batch, policy):
        self.devices.add(str(batch.valid.device))
        self.waits.append(sitecustomize.syncs.total())
        sitecustomize.syncs.clear()


def each_algorithm_learns_resumes_and_seldom_waits():
    # PPG also moves each batch to its store on the host: five arrays and the targets.
    for algo, waits in zip(ALGOS, [1, 1, 1, 7], strict=True):
        job = [f"algo={algo}", CUDA, "pipeline=threaded", "env.id=toys:Bandit-v0", "total_steps=320", RARELY]
        first = quick(*job, callback=(watch := Watch()))
        assert (watch.devices, max(watch.waits[1:])) == ({"cuda:0"}, waits), (algo, watch.waits)
        assert "cuda_rng" in checkpoint(first.run_dir)["learners"][0]
        extra = ["algo.policy_iterations=2"] * (algo == "ppg")
        assert pronk.train([f"resume={first.run_dir}", "total_steps=640", *extra]).eval_return_mean == 4
        assert pronk.train([f"resume={first.run_dir}", "total_steps=700", "device=cpu"]).eval_return_mean == 4


def dqn_stores_the_weights_of_steps_that_have_run_away():
    job = ["algo=dqn", "pipeline=transitions", "env.id=raw_simulators:Reactor", "env.kwargs.levels=3"]
    job += ["collection.rollout_length=64", "total_steps=1500", "pipeline.warmup=5000", "model.hidden=[8]"]
    stored = []
    for device in ("device=cpu", CUDA):
        add, weights = Ring.add, []
        with patched(Ring, "add", lambda ring, rows, add=add, to=weights: to.append(rows.weight) or add(ring, rows)):
            quick(*job, device)
        stored.append(np.stack(weights))
    assert ((stored[0] > 0) & (stored[0] < 0.01)).any() and np.allclose(*stored, atol=1e-4)


def dqn_and_sac_wait_only_to_publish_to_store_and_to_report():
    for job in (["algo=dqn", "env.id=toys:Bandit-v0"], ["algo=sac", "env.id=toys:Aim", "algo.random_steps=0"]):
        job += [CUDA, "pipeline=transitions", "pipeline.warmup=0", "model.hidden=[8]", "algo.updates_per_step=0.25"]
        for reports, waits in ((RARELY, 2), ("report.every_steps=1", 3)):
            first = quick(*job, reports, "total_steps=400", callback=(watch := Watch()))
            assert (watch.devices, max(watch.waits[2:])) == ({"cuda:0"}, waits), (job, watch.waits)
        assert all(math.isfinite(row["loss/total"]) for row in rows(first.run_dir)[2:])
        more = pronk.train([f"resume={first.run_dir}", "total_steps=500", "pipeline.prioritized=true"])
        assert more.updates > first.updates
        assert pronk.train([f"resume={first.run_dir}", "total_steps=600", "device=cpu"]).backend == "compiled"


def a_metric_may_be_on_the_host():
    last = rows(quick(CUDA, "algo=ppo", "algo._target_=extensions:HostMetrics", "total_steps=64").run_dir)[0]
    assert (last["loss/tensor"], last["loss/number"]) == (3, 2)


def a_loss_that_is_not_finite_is_named_though_metrics_are_read_late():
    try:
        quick(CUDA, RARELY, "model.normalize_rewards=false", "env.id=toys:Constant-v0", "env.kwargs.reward=1e30")
    except NotFinite as error:
        assert "loss/" in str(error) and "in update 1." in str(error)
    else:
        raise AssertionError("it did not fail")


def auto_takes_the_gpu_only_for_work_that_pays():
    assert quick("device=auto", "total_steps=64").backend == "compiled"
    for model in ([LARGE], ["env.id=toys:Shapes-v0", "env.kwargs.obs=grey"]):
        quick("device=auto", "total_steps=64", *model, callback=(watch := Watch()))
        assert watch.devices == {"cuda:0"}


def other_parts_work_on_the_device():
    replay = "pipeline=replay pipeline.warmup=0 pipeline.prioritized=true pipeline.max_lag=0"
    for job in [
        f"{replay} algo._target_=extensions:Errorless eval.off_policy_episodes=5",
        "env.id=quirks:Controls model=lstm collection.device=cuda",
        "env.id=toys:Shapes-v0 env.kwargs.obs=mixed algo=ppo algo._target_=extensions:Tempered algo.goal=1",
    ]:
        first = quick(CUDA, *job.split(), "total_steps=200")
        assert pronk.train([f"resume={first.run_dir}", "total_steps=300"]).status == "finished"


def a_resume_restores_the_devices_random_state():
    first, restored = quick(CUDA, "total_steps=64"), []
    torch.cuda.set_rng_state = lambda state, device=None: restored.append(str(device))
    pronk.train([f"resume={first.run_dir}", "total_steps=128"])
    assert restored == ["cuda:0"]


def nccl_is_patient_stays_on_loopback_and_does_not_end_the_process():
    with (
        open_store("127.0.0.1") as store,
        closing(Collectives(join_store(store), 0, 1, "127.0.0.1", torch.device("cuda", 0))),
    ):
        assert torch.distributed.ProcessGroupNCCL.given._timeout == COLLECTIVE_TIMEOUT
        assert (os.environ["NCCL_SOCKET_IFNAME"], os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"]) == ("lo", "2")


@ray.remote(num_cpus=0, num_gpus=1)
class Holder:
    def gpu(self):
        return int(ray.get_gpu_ids()[0])


def hold_gpu(index):
    """Ray gives each holder a GPU of its choice, so take them all and let the others go."""
    holders = [Holder.remote() for _ in range(2)]
    by_gpu = dict(zip(ray.get([one.gpu.remote() for one in holders]), holders, strict=True))
    ray.kill(by_gpu[1 - index])
    return by_gpu[index]


def a_learner_takes_the_gpu_that_is_free_and_so_do_its_threads():
    holder = hold_gpu(0)
    on_ray = ["collection=ray_sync", "collection.workers=2", "collection.preempt_fraction=1"]
    quick(CUDA, *on_ray, "pipeline=threaded", callback=(watch := Watch()))
    assert watch.devices == {"cuda:1"} and torch.cuda.current_device() == 0
    ray.kill(holder)
    with torch.cuda.device(1):
        quick(
            CUDA, "collection=local_async", "pipeline=threaded", "collection.device=cuda", callback=(watch := Watch())
        )
    assert watch.devices == {"cuda:1"}


def several_learners_exchange_only_cpu_tensors_whichever_gpu_the_first_has():
    from pronk.processes.cluster import placement

    index_of, placement._index_of = placement._index_of, lambda gpu: 1  # a peer sees one GPU, and calls it 0
    for job in ["algo=appo learners=allreduce", "algo=ppg learners=ps_sync", "learners=ps_async"]:
        result = quick(CUDA, *job.split(), "checkpoint.every_steps=200", callback=(watch := Watch()))
        assert watch.devices == {"cuda:1"} and result.status == "finished"
    placement._index_of = index_of


def more_learners_than_gpus_fall_back_unless_cuda_was_asked_for():
    job = ["learners=allreduce", "learners.count=3", "total_steps=200", LARGE]
    quick("device=auto", *job, callback=(watch := Watch()))
    assert watch.devices == {"cpu"}
    try:
        quick(CUDA, *job)
    except pronk.Refused as refusal:
        assert "3 GPUs requested" in str(refusal) and "device=cpu" in str(refusal)
    else:
        raise AssertionError("it was not refused")


@ray.remote
class Looker:
    def gpus(self):
        return ray.get_gpu_ids()


def the_workers_of_a_simulator_on_a_gpu_each_have_one_or_a_share_of_one():
    from pronk.processes.cluster.placement import reserve

    connect(configure().ray)
    for learners, workers, on_gpu, share in [
        (1, 1, True, 1),
        (1, 3, True, 0.245),
        (2, 1, True, 0.49),
        (1, 1, False, 0),
    ]:
        collection = configure(
            "collection=ray_sync", f"collection.workers={workers}", "collection.num_envs=6"
        ).collection
        with reserve(learners, collection, True, 60, on_gpu) as (placement, first_gpu):
            options = [placement.of(rank).for_worker(one) for rank in range(learners) for one in range(workers)]
            assert {one["num_gpus"] for one in options} == {share}
            options += [placement.of(rank).for_learner() for rank in range(1, learners)]
            lookers = [Looker.options(**one).remote() for one in options]
            seen = ray.get([one.gpus.remote() for one in lookers])
            assert [len(one) for one in seen] == [int(on_gpu)] * len(seen)
            if learners == 2 or share == 1:
                assert int(seen[-1][0]) != first_gpu


def a_sweeps_jobs_each_have_a_gpu():
    logged = "pipeline.stages=[{_target_:extensions.log_gpu,path:gpus.log}]"
    assert main(["-m", "seed=0,1", *QUIET, *LOCAL, *SMALL, CUDA, logged, "run_dir=sweep"]) == 0
    assert sorted(Path("gpus.log").read_text().split()) == ["cuda:0@0", "cuda:0@1"]


for scenario in [
    each_algorithm_learns_resumes_and_seldom_waits,
    dqn_stores_the_weights_of_steps_that_have_run_away,
    dqn_and_sac_wait_only_to_publish_to_store_and_to_report,
    a_metric_may_be_on_the_host,
    a_loss_that_is_not_finite_is_named_though_metrics_are_read_late,
    auto_takes_the_gpu_only_for_work_that_pays,
    other_parts_work_on_the_device,
    a_resume_restores_the_devices_random_state,
    nccl_is_patient_stays_on_loopback_and_does_not_end_the_process,
    lambda: connect(configure().ray),
    a_learner_takes_the_gpu_that_is_free_and_so_do_its_threads,
    several_learners_exchange_only_cpu_tensors_whichever_gpu_the_first_has,
    more_learners_than_gpus_fall_back_unless_cuda_was_asked_for,
    the_workers_of_a_simulator_on_a_gpu_each_have_one_or_a_share_of_one,
    a_sweeps_jobs_each_have_a_gpu,
]:
    if not sys.argv[1:] or scenario.__name__.startswith(tuple(sys.argv[1:])):
        print(scenario.__name__, flush=True)
        scenario()
print("all done")
