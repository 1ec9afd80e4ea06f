"""A scenario on a real two-node cluster. It is a script, because one process can be on only one Ray."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import pronk
from helpers import assert_adds_up, configure, free_port, kill_tree, result_of, spawned, wait_for
from pronk.cli import main
from pronk.processes.cluster.start import connect

ENV = """
import gymnasium, ray
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def __init__(self, log):
        super().__init__()
        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            with open(log, "a") as file:
                print(ray.get_runtime_context().get_node_id(), __file__, file=file)

gymnasium.register("Mine-v0", "my_env:Mine")
"""


def sweeps_take_the_room_that_there_is(job, log):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=4)
    class Somebody:
        def here(self):
            return True

    def fill(node):
        actor = Somebody.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
        return ray.get(actor.here.remote()) and actor

    nodes = [node["NodeID"] for node in sorted(ray.nodes(), key=lambda node: node["Resources"].get("GPU", 0))]
    others = [fill(node) for node in nodes]
    sweep = [*job, "-m", "seed=0,1", "algo=ppo", "collection.workers=1", "total_steps=200"]
    assert main([*sweep, "ray.wait_seconds=1", "run_dir=full"]) == 2
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    assert main(["resume=full", "ray.wait_seconds=999"]) == 143
    log.write_text("")
    threading.Timer(1, ray.kill, [others[1]]).start()  # room that comes while it waits, on the node with the GPU
    assert main(["resume=full", "ray.wait_seconds=60", "device=auto"]) == 0
    assert {line.split()[0] for line in log.read_text().splitlines()} == {nodes[1]}
    ray.kill(others[0])
    log.write_text("")
    with pytest.MonkeyPatch.context() as patch:  # so that the other node seems to be another machine
        patch.setattr(socket, "gethostname", lambda: "launcher")
        assert main([*sweep, "seed=range(6)", "tracking.enabled=true", "run_dir=tracked"]) == 0
    assert {line.split()[0] for line in log.read_text().splitlines()} == {ray.get_runtime_context().get_node_id()}
    assert main([*sweep, "collection=ray_sync", "run_dir=workers"]) == 0


def a_second_cluster_is_not_mistaken_for_the_first(address):
    connect(configure(f"ray.address={address.replace('127.0.0.1', 'localhost')}").ray)
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(pronk.Refused, match="is on the Ray at"):
        connect(configure(f"ray.address=127.0.0.1:{other.getsockname()[1]}").ray)


def scenario(stack):
    address, log = f"127.0.0.1:{free_port()}", Path("workers.log").resolve()
    subprocess.run([Path(sys.executable).with_name("ray"), "get-auth-token", "--generate"], check=True)  # in a new home
    elsewhere = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    node = [
        "node",
        "--node-ip-address=127.0.0.1",
        "--object-store-memory=100000000",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    head = ["--head", f"--port={address.partition(':')[2]}", "--num-cpus=4", f"--temp-dir={elsewhere}"]
    stack.enter_context(spawned(*node, *head, cwd=elsewhere))
    job = [*sys.argv[1:], f"ray.address={address}", "collection.num_envs=4", "collection.workers=4", "eval.episodes=0"]
    connect(configure(*job).ray)
    import ray

    second = stack.enter_context(spawned(*node, f"--address={address}", "--num-cpus=4", "--num-gpus=1", cwd=elsewhere))
    stack.callback(ray.shutdown)
    wait_for(lambda: second.poll() is not None or ray.cluster_resources().get("CPU") == 8)
    assert second.poll() is None, second.stdout.read()

    with pytest.raises(pronk.Refused, match="9 CPUs requested, 8 available of 8"):
        pronk.train([*job, "collection.num_envs=9", "collection.workers=9", "ray.wait_seconds=1"])
    from pronk.processes.cluster.placement import reserve

    with pytest.raises(pronk.Refused, match="3 GPUs requested, 1 available of 1"), ExitStack() as trying:
        trying.enter_context(reserve(3, configure(*job).collection, cuda=True, seconds=1))

    Path("my_env.py").write_text(ENV)
    job += ["env.id=my_env:Mine-v0", f"env.kwargs.log={log}"]
    assert main([*job, "-m", "seed=0,1", "algo=ppo", "collection.workers=1", "total_steps=200", "run_dir=sweep"]) == 0
    assert [result_of(path)["status"] for path in Path("sweep").glob("0*")] == ["finished"] * 2
    assert all("/pronk-" in line for line in log.read_text().splitlines())  # the jobs ran in actors, on shipped code
    wait_for(lambda: ray.available_resources().get("CPU") == 8)
    population = ["+sweep=pbt", "sweep.population=2", "sweep.every_steps=200", "sweep.metric=episode/return_mean"]
    assert main([*job, *population, "algo=ppo", "collection.workers=1", "total_steps=400", "run_dir=population"]) == 0
    assert [result_of(path)["stopped_by"] for path in Path("population").glob("0*")] == ["total_steps"] * 2
    wait_for(lambda: ray.available_resources().get("CPU") == 8)
    a_second_cluster_is_not_mistaken_for_the_first(address)
    sweeps_take_the_room_that_there_is(job, log)
    log.write_text("")
    wait_for(lambda: ray.available_resources().get("CPU") == 8)

    class LosesNode(pronk.Callback):
        def on_report(self, metrics, run):
            if second.poll() is None:
                kill_tree(second)
            elif metrics["pipeline/worker_restarts"] == 2 and len(log.read_text().splitlines()) == 6:
                run.stop()

    endless = ["total_steps=1e9", "stop.seconds=45", "report.every_steps=500"]
    result = pronk.train([*job, "collection=ray_sync", *endless], LosesNode())
    assert (result.status, result.worker_restarts) == ("finished", 2)
    assert_adds_up(result)
    nodes, files = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    (alive,) = (one["NodeID"] for one in ray.nodes() if one["Alive"])
    assert sorted(Counter(nodes[:4]).values()) == [2, 2] and nodes[4:] == (alive, alive)
    assert not any(file.startswith(str(Path.cwd())) for file in files)
    assert not any(
        "dashboard.py" in " ".join(one.cmdline())
        for one in psutil.Process().children(recursive=True)
        if one.status() != "zombie"
    )


with ExitStack() as resources:
    scenario(resources)
print("all done")
