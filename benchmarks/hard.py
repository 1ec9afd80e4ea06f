"""Tasks that are badly scaled or sparse, and learning from data. Runs are kept as `learning.py` keeps them.

hard.py raw [ALGO]...      the defaults on the simulators of `raw_simulators.py`
hard.py sparse [PRESET]... the presets of hindsight and curiosity, with it and without
hard.py data               cloning, IQL and demonstrations, on episodes that it records
hard.py speed              what each of those costs
hard.py large              the time and memory that a dataset of ten million rows takes
"""

import os
import shutil
import sys
import time
import tracemalloc
from pathlib import Path
from statistics import fmean, median

import numpy as np

import raw_simulators
from common import ENDLESS, ROOT, Window, scratch, table, train
from learning import DEFAULT_SEEDS, OUT, run, run_all, scores, summed_up
from pronk.analysis.records import Record
from pronk.cli import main
from pronk.commands import launch
from pronk.runs.preflight.job import prepare

FIVE_SEEDS = (11, 12, 13, 14, 15)
SIMULATORS = {
    "Reactor": 1,
    "Cart": 1,
    "Warehouse": 1,
    "Stage": 1e-6,
    "Press": 1,
    "Quote": 1e6,
    "Room": 1,
}  # reward units
LAGGED = ["collection=local_async", "collection.fixed_lag=2"]  # the default's lag, in a run that repeats
RAW_JOBS = {
    "impala": ["total_steps=5e5", *LAGGED],
    "appo": ["total_steps=5e5", *LAGGED],
    "ppo": ["total_steps=5e5"],
    "ppg": ["total_steps=5e5"],
    "dqn": ["total_steps=5e4", "env.kwargs.levels=11"],
    "sac": ["total_steps=1.5e4"],
    "td3": ["total_steps=2e4"],
}
EVALUATED_STEPS = 20_000
SPARSE = {
    "bit_flipping_dqn": "pipeline.hindsight=0",
    "fetch_reach_sac": "pipeline.hindsight=0",
    "mountaincar_curious_ppo": "algo.curiosity=0",
    "multiroom_curious_ppo": "algo.curiosity=0",
}


def played(env: raw_simulators.Simulator, best: bool) -> float:
    """The mean return of the best controller, or of random actions."""
    env.action_space.seed(0)
    returns = []
    for seed in range(10 * EVALUATED_STEPS // env.length):
        env.reset(seed=seed)
        steps = (env.step(env.best_action() if best else env.action_space.sample()) for _ in range(env.length))
        returns.append(sum(step[1] for step in steps))
    return fmean(returns)


def raw(algos: list[str]) -> None:
    algos = algos or list(RAW_JOBS)
    body = []
    for name, unit in SIMULATORS.items():
        kind = getattr(raw_simulators, name)
        episodes = min(2000, EVALUATED_STEPS // kind.length)
        env = [f"env.id=raw_simulators:{name}", f"env.kwargs.reward_unit={unit}", f"eval.episodes={episodes}"]
        runs = run_all({f"{name}_{a}": [f"algo={a}", *env, *RAW_JOBS[a]] for a in algos}, FIVE_SEEDS)
        levels = {options: [played(kind(options), best) for best in (False, True)] for options in (None, 11)}
        row = [f"`{name}`", *(f"{level:.3g}" for level in levels[None])]
        for algo in algos:
            random, best = levels[11 if algo == "dqn" else None]
            each = [score / unit for score in scores(runs[f"{name}_{algo}"])]
            row.append(f"{median(each):.3g} ({sum(score >= random + 0.9 * (best - random) for score in each)})")
        body.append(row)
        print(row, file=sys.stderr, flush=True)
    table(["Simulator", "Random", "Best", *(f"`{algo}`" for algo in algos)], body)


def outcome(runs: list[Record]) -> str:
    rates = [f"{run.rows[-1]['eval/success_rate']:.0%}" for run in runs if "eval/success_rate" in run.rows[-1]]
    return summed_up(runs) + f"; {', '.join(rates)} succeed" * bool(rates)


def sparse(presets: list[str]) -> None:
    body = []
    for name in presets or SPARSE:
        job = [f"+experiment={name}"]
        runs = run_all({name: job, f"{name}_without": [*job, SPARSE[name]]}, DEFAULT_SEEDS)
        body.append([f"`{name}`", f"{runs[name][0].params['total_steps']:,}", *map(outcome, runs.values())])
    table(["Preset", "Steps", "With it", "Without"], body)


def recorded(preset: str, episodes: int, random: int = 0) -> tuple[Path, float]:
    """A dataset of the preset's policy, and that policy's evaluation."""
    teacher = run(f"{preset}_teacher", [f"+experiment={preset}"])
    out = OUT / f"{preset}_{episodes}_and_{random}"
    shutil.rmtree(out, ignore_errors=True)
    assert not main(["record", str(teacher.path), f"--episodes={episodes}", f"--random={random}", f"--out={out}"])
    return out, Record.read(teacher).final_return or 0


def data() -> None:
    body = []
    for preset, env, episodes, random in (("pendulum_ppo", "pendulum", 50, 50), ("acrobot_ppo", "acrobot", 120, 20)):
        good, teacher = recorded(preset, episodes)
        mixed, _ = recorded(preset, episodes, random)
        jobs = {"bc_good": ("bc", good), "bc_mixed": ("bc", mixed), "iql_mixed": ("iql", mixed)}
        common = [f"env={env}", "eval.episodes=100"]
        runs = run_all(
            {f"{env}_{name}": [f"algo={a}", f"collection.dataset={d}", *common] for name, (a, d) in jobs.items()},
            DEFAULT_SEEDS,
        )
        body.append([env, f"{teacher:.4g}", *map(summed_up, runs.values())])
    table(["Task", "Teacher", "`bc`", "`bc`, half random", "`iql`, half random"], body)
    job = ["+experiment=mountaincar_shown_dqn"]
    shown, _ = recorded("mountaincar_curious_ppo", 20)
    runs = run_all({"shown": [*job, f"pipeline.demonstrations={shown}"], "not_shown": job}, DEFAULT_SEEDS)
    table(["Preset", "With demonstrations", "Without"], [["`mountaincar_shown_dqn`", *map(summed_up, runs.values())]])


def speed() -> None:
    shown, _ = recorded("pendulum_ppo", 50)
    pairs = {
        "Curiosity, PPO on CartPole": ("algo=ppo", "algo.curiosity=1"),
        "Curiosity, IMPALA on CartPole": ("algo=impala", "algo.curiosity=1"),
        "Curiosity, DQN on CartPole": ("algo=dqn", "algo.curiosity=1"),
        "Curiosity, SAC on Pendulum": ("algo=sac env=pendulum", "algo.curiosity=1"),
        "Hindsight, DQN on 15 bits": ("algo=dqn env.id=bit_flipping:BitFlipping", "pipeline.hindsight=4"),
        "Demonstrations, SAC on Pendulum": ("algo=sac env=pendulum", f"pipeline.demonstrations={shown}"),
    }

    def timed(*job: str) -> float:
        window = Window(2)
        train(*job, *ENDLESS, "engine.backend=compiled", "report.every_seconds=0.5", callback=window)
        return window.speed

    body = []
    with scratch():
        for name, (job, added) in pairs.items():
            ratios = [timed(*job.split(), added) / timed(*job.split()) for _ in range(3)]
            body.append([name, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"])
    table(["With", "x the steps a second without it"], body)


def large() -> None:
    import gymnasium as gym
    import minari
    from minari.data_collector import EpisodeBuffer

    env = gym.make("Pendulum-v1")
    ends = np.arange(1000) == 999
    numbers = np.random.default_rng(0).uniform(-1, 1, (1001, 3)).astype(np.float32)
    episode = {"observations": numbers, "actions": numbers[1:, :1], "rewards": numbers[1:, 0]}
    with scratch():
        os.environ["MINARI_DATASETS_PATH"] = str(Path.cwd())
        buffers = [EpisodeBuffer(**episode, terminations=ends & False, truncations=ends)] * 10_000
        minari.create_dataset_from_buffers("large-v0", buffers, env=env)
        started = time.perf_counter()
        job = prepare(launch.interpret(["algo=bc", "env=pendulum", "collection.dataset=large-v0"], False, []))
        seconds = time.perf_counter() - started
        tracemalloc.start()
        job.datasets["collection.dataset"].read()
        sizes = Path("large-v0/data/main_data.hdf5").stat().st_size, tracemalloc.get_traced_memory()[1]
    table(
        ["MB on disk", "Peak MB", "Seconds for a pass"], [[*(f"{size / 1e6:.0f}" for size in sizes), f"{seconds:.0f}"]]
    )


if __name__ == "__main__":
    sys.path.append(str(ROOT / "examples"))
    name, *words = sys.argv[1:] or [""]
    if name in (with_words := {"raw": raw, "sparse": sparse}):
        with_words[name](words)
    elif name in (alone := {"data": data, "speed": speed, "large": large}) and not words:
        alone[name]()
    else:
        sys.exit(__doc__)
