"""From a command to its exit, with the kernels compiled and the MLflow store made beforehand.

sweeps.py seeds           32 seeds of default PPO, beside their own training time and Rejax's 32 vmapped seeds
sweeps.py beside COMMIT   a default run, 16 seeds and the README's sweep, beside themselves at an earlier commit
sweeps.py commands        every other command, on a small folder and on a large one
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from common import ROOT, checked_out, result_of, scratch, table
from peers import installed
from pronk.system.process import cores

SEEDS = 32
STEPS = 500_000  # the default
COMMANDS = {"": 5, "-m algo=ppo seed=range(16)": 2, "algo=impala +sweep": 2}  # with their rounds
FOLDERS = {  # for each size: a run, and a sweep
    "small": ("algo=ppo total_steps=2e4", "algo.lr=1e-3,1e-4 seed=0,1"),
    "large": (
        "algo=dqn total_steps=2e5 algo.updates_per_step=0.02 model.hidden=[512,512] report.every_steps=64",
        "algo.lr=1e-2,3e-3,1e-3,3e-4,1e-4 seed=range(20) report.every_steps=1",
    ),
}
SWEPT = "-m algo=ppo total_steps=2e4 collection.num_envs=4"
ON_FOLDERS = (
    "check algo=ppo",
    "eval {size}/run",
    "export {size}/run --onnx {size}.onnx",
    "record {size}/run --episodes 20 --out {size}_data",
    "resume={size}/run",
    "ls {size}",
    "compare {size}/sweep --out {size}_report",
    "resume={size}/sweep",
)


def seconds_of(*command: str | Path, **variables: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def launch(tree: Path, *arguments: str) -> float:
    return seconds_of(sys.executable, tree / "run.py", *arguments, PYTHONPATH=str(tree / "platform"))


def seeds() -> None:
    peer = [installed("rejax") / "bin/python", ROOT / "benchmarks/peer_scripts/rejax_seeds.py", str(SEEDS), str(STEPS)]
    launch(ROOT, "-m", "algo=ppo", "seed=0,1", "total_steps=1e4")
    whole = launch(ROOT, "-m", "algo=ppo", f"seed=range({SEEDS})", "run_dir=seeds")
    least = sum(result_of(job)["train_seconds"] for job in Path("seeds").glob("0*")) / cores()
    rejax = seconds_of(*peer, JAX_PLATFORMS="cpu")
    table(
        ["Seconds", "Training / cores", "Ratio", "Rejax", "Ratio"],
        [[f"{whole:.0f}", f"{least:.0f}", f"{whole / least:.2f}", f"{rejax:.0f}", f"{whole / rejax:.2f}"]],
    )


def beside(commit: str) -> None:
    trees = ROOT, checked_out(commit)
    for tree in trees:
        launch(tree, "-m", "seed=0,1", "total_steps=1e4")
    body = []
    for command, count in COMMANDS.items():
        rounds = [[launch(tree, *command.split()) for tree in trees] for _ in range(count)]
        ratios = [now / then for now, then in rounds]
        seconds = (f"{median(each):.1f}" for each in zip(*rounds, strict=True))
        body.append([f"`run.py {command}`", *seconds, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"])
    table(["Command", "Seconds", f"At {commit}", "Ratio"], body)


def commands() -> None:
    for size, (run, sweep) in FOLDERS.items():
        launch(ROOT, *run.split(), f"run_dir={size}/run")
        launch(ROOT, *SWEPT.split(), *sweep.split(), f"run_dir={size}/sweep")
    body = (
        [
            f"`{command.format(size='X')}`",
            *(f"{launch(ROOT, *command.format(size=size).split()):.1f}" for size in FOLDERS),
        ]
        for command in ON_FOLDERS
    )
    table(["Seconds", *FOLDERS], body)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with scratch():
        match sys.argv[1:]:
            case ["seeds"]:
                seeds()
            case ["beside", commit]:
                beside(commit)
            case ["commands"]:
                commands()
            case _:
                sys.exit(__doc__)
