"""The defaults on suites that others wrote. Only the algorithm, the env and the steps are set.

Runs are kept under outputs/learning. A finished one is not run again, and one that was interrupted is resumed.
"""

import argparse
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from common import table
from learning import run_all, scores
from pronk.analysis.statistics import iqm

FIRST_SEED = 31  # The defaults were tuned on seeds from 101 up.


@dataclass(frozen=True)
class Task:
    job: str
    reference: float  # the return that counts as 1
    floor: float = 0.0  # and the one that counts as 0


def sac(env: str, xqc: float, *others: str) -> Task:
    return Task(" ".join(["algo=sac", f"env.id={env}", "total_steps=1e5", *others]), xqc)


def popgym(env: str, steps: str) -> Task:
    return Task(f"algo=ppo model.memory=auto env.id=popgym.envs.{env} total_steps={steps} eval.episodes=100", 1, -1)


def minatar(algo: str, game: str, steps: str, reference: float) -> Task:
    return Task(f"algo={algo} env=minatar env.id=MinAtar/{game}-v1 total_steps={steps} eval.episodes=50", reference)


POOL = "env.vectorization=envpool"
SUITES = {
    # Beside XQC's published means at 100,000 steps.
    "control": {
        "HalfCheetah": sac("HalfCheetah-v5", 8597),
        "Hopper": sac("Hopper-v5", 2828),
        "Walker2d": sac("Walker2d-v5", 3612),
        "Ant": sac("Ant-v5", 3018),
        "cheetah-run": sac("CheetahRun-v1", 722, POOL),
        "finger-turn_hard": sac("FingerTurnHard-v1", 326, POOL, "eval.episodes=30"),
    },
    # From the worst return to the best.
    "memory": {
        "RepeatPreviousMedium": popgym("repeat_previous:RepeatPreviousMedium", "1e6"),
        "RepeatFirstMedium": popgym("repeat_first:RepeatFirstMedium", "1e6"),
        "CountRecallEasy": popgym("count_recall:CountRecallEasy", "3e6"),
    },
    # Beside the return at which Gymnasium counts Hopper as solved.
    "hopper": {
        "impala": Task(f"algo=impala env.id=Hopper-v5 total_steps=1e6 {POOL}", 3800),
        "appo": Task(f"algo=appo env.id=Hopper-v5 total_steps=1e6 {POOL}", 3800),
        "td3": Task(f"algo=td3 env.id=Hopper-v5 total_steps=1e5 {POOL}", 3800),
    },
    # The same for MuJoCo's other small tasks.
    "small": {
        f"{env}-{algo}": Task(f"algo={algo} env.id={env}-v5 total_steps=5e5 {POOL}", solved, floor)
        for env, solved, floor in (("InvertedDoublePendulum", 9100, 0), ("Reacher", -3.75, -43), ("Swimmer", 360, 0))
        for algo in ("impala", "appo")
    },
    # Beside 10 and 50, which are about what MinAtar's own DQN reaches in 5M steps. The steps give both the same time.
    "minatar": {
        "Breakout-pqn": minatar("pqn", "Breakout", "1e6", 10),
        "Breakout-dqn": minatar("dqn", "Breakout", "2.5e5", 10),
        "SpaceInvaders-pqn": minatar("pqn", "SpaceInvaders", "1e6", 50),
        "SpaceInvaders-dqn": minatar("dqn", "SpaceInvaders", "2.5e5", 50),
    },
}


def measure(suite: str, chosen: list[str], seeds: tuple[int, ...], overrides: list[str], at_once: int) -> None:
    tasks = {name: task for name, task in SUITES[suite].items() if not chosen or name in chosen}
    runs = run_all({f"{suite}_{name}": [*task.job.split(), *overrides] for name, task in tasks.items()}, seeds, at_once)
    body = []
    shares = []
    for (name, task), own in zip(tasks.items(), runs.values(), strict=True):
        returns = scores(own)
        shares += [(one - task.floor) / (task.reference - task.floor) for one in returns]
        seconds = fmean(run.result.train_seconds for run in own if run.result)
        each = ", ".join(f"{one:.4g}" for one in returns)
        body.append([name, f"{fmean(returns):.4g}", each, f"{fmean(shares[-len(returns) :]):.2f}", f"{seconds:.0f}"])
    table([suite, "Mean", "Seeds", "Normalised", "Seconds a run"], body)
    print(f"Normalised over all runs: mean {fmean(shares):.2f}, IQM {iqm(np.array(shares)):.2f}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "words", nargs="*", metavar="TASK or KEY=VALUE", help="some of its tasks, and overrides for all"
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--at-once", type=int, default=0, help="runs side by side; by default, one for each core")
    options = parser.parse_intermixed_args()
    names = [word for word in options.words if "=" not in word]
    if unknown := set(names) - SUITES[options.suite].keys():
        parser.error(f"{options.suite} has {', '.join(SUITES[options.suite])}, and not {', '.join(unknown)}")
    overrides = [word for word in options.words if "=" in word]
    seeds = tuple(range(options.first_seed, options.first_seed + options.seeds))
    measure(options.suite, names, seeds, overrides, options.at_once)
