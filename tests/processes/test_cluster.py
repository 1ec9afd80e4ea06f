import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import pronk
from helpers import LOCAL, QUIET, ROOT, SMALL, child_environment, quick

# A network of its own, and a process tree that ends with its root.
ISOLATED = ["unshare", "-rnpf", "--kill-child", "--mount-proc"]


def can_isolate():
    tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    return tools and subprocess.run([*ISOLATED, "strace", "-o", os.devnull, "true"], check=False).returncode == 0


def run_watched(*command):
    """Run a command, with a new home, and assert that nothing in it tries to reach beyond loopback.

    It runs in a network of its own, so that even a failure contacts nothing. On a system that cannot
    make one it runs unwatched.
    """
    Path("home").mkdir()
    variables = child_environment(HOME=str(Path("home").resolve()))
    del variables["MLFLOW_DISABLE_TELEMETRY"]
    for name in ("CI", "PYTEST_CURRENT_TEST", "GITHUB_ACTIONS"):  # MLflow keeps quiet by itself under these
        variables.pop(name, None)
    if watched := can_isolate():
        strace = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-o",
            "calls.log",
            "-e",
            "trace=connect,bind,sendto,sendmsg,sendmmsg",
        ]
        command = [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "--", *strace, *command]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=280, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    if watched:
        calls = [line for line in Path("calls.log").read_text().splitlines() if "sa_family=AF_INET" in line]
        reaching = [line for line in calls if " bind(" not in line]
        assert reaching and not [
            line for line in reaching if not re.search(r'"(127\.[\d.]+|::1|::ffff:127\.[\d.]+)"', line)
        ]
        assert not [line for line in reaching if "htons(53)" in line]
    return done.stdout


@pytest.mark.full
def test_an_embedded_ray_with_two_learners_and_mlflow_contacts_nothing_outside():
    if not can_isolate():
        pytest.skip("needs strace, iproute2 and network namespaces")
    assert "finished" in run_watched(sys.executable, ROOT / "run.py", "learners=allreduce", *SMALL)


def test_an_embedded_ray_has_no_api_server_and_listens_on_loopback_alone():
    listening = set()

    class Look(pronk.Callback):
        def on_report(self, metrics, run):
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)] * (not listening):
                with suppress(psutil.NoSuchProcess):
                    assert "dashboard.py" not in " ".join(process.cmdline())
                    listening.update(c.laddr.ip for c in process.net_connections() if c.status == "LISTEN")

    quick("collection=ray_sync", "learners=ps_sync", callback=Look())
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.full
def test_a_two_node_cluster_trains_sweeps_refuses_what_it_lacks_and_survives_losing_a_node():
    assert "all done" in run_watched(sys.executable, Path(__file__).with_name("two_nodes.py"), *QUIET)


def test_more_workers_than_this_machine_can_hold_is_refused_with_both_numbers():
    with pytest.raises(pronk.Refused, match=r"512 CPUs requested, [\d.]+ available"):
        quick("collection=ray_sync", "collection.workers=4096", "collection.num_envs=4096")


def test_an_absent_cluster_is_refused_after_a_bounded_wait():
    from pronk.processes.cluster.start import _wait_for

    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound, so nothing else has the port, but not listening
        with pytest.raises(pronk.Refused, match="No cluster answered"):
            _wait_for(f"127.0.0.1:{ours.getsockname()[1]}", 0.3)


@pytest.mark.full
def test_a_long_tmpdir_and_uv_are_no_obstacle_and_ray_leaves_nothing_at_home(launch_folder):
    """Ray knows that it is under `uv run` by an ancestor's command line."""
    (long := launch_folder / ("x" * 60)).mkdir()
    Path("run").write_text(
        f"import subprocess, sys\nsys.exit(subprocess.call([{sys.executable!r}, '{ROOT}/run.py', *sys.argv[2:]]))"
    )
    job = [*QUIET, *LOCAL, *SMALL, "learners=allreduce", "env.wrappers=[{_target_:toys.Logged,path:envs.log}]"]
    variables = child_environment(TMPDIR=str(long), HOME=str(launch_folder))
    done = subprocess.run(
        ["uv", "run", "python", *job],
        executable=sys.executable,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert len({line.split()[1] for line in Path("envs.log").read_text().splitlines()}) == 2
    assert not Path(".ray").exists()
