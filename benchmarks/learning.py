"""Does it learn? `learning.py presets` runs the tuned presets; `learning.py modes` the defaults in every mode.

`learning.py tictactoe` sets a policy from self-play against a random player.

Runs are kept under outputs/learning, and one whose config has not changed is not run again.
Names after `presets` choose some of them.
"""

import logging
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import pronk
from common import ROOT, UNTRACKED, table
from pronk import launch
from pronk.config.schema import Config
from pronk.plugins import locate
from pronk.process import cores
from pronk.store.folder import Folder, config_text
from pronk.sweeps.groups import Record
from pronk.sweeps.report import draw_band

OUT = Path("outputs/learning").resolve()
SEEDS = (1, 2, 3)  # presets are tuned on seeds from 100 up
ALGOS = ("impala", "appo", "ppo", "ppg")
MODES = ("local_sync", "local_async", "ray_sync", "ray_async")
TASKS = {  # the algorithms, and the median final evaluation to reach
    "hopper": (("ppo",), 2300),
    "lunarlander": (("ppo", "appo"), 240),
    "doorkey": (("ppo",), 0.95),
    "stateless_cartpole": (("ppo", "impala"), 400),
    "pendulum": (ALGOS, -200),
    "acrobot": (ALGOS, -85),
    "cartpole": (ALGOS, 500),
    "spread": (("ppo",), None),
}


def run(name: str, overrides: list[str]) -> Folder:
    logging.getLogger("pronk").setLevel(logging.ERROR)
    folder, overrides = Folder(OUT / name), [*UNTRACKED, *overrides, f"run_dir={OUT / name}"]
    config = launch.interpret(overrides, False, [])
    assert isinstance(config, Config)
    if folder.outcome() != "finished" or (folder.path / "config.yaml").read_text() != config_text(config):
        shutil.rmtree(folder.path, ignore_errors=True)
        result = pronk.train(overrides)
        print(f"{name}: {result.eval_return_mean:.4g} in {result.train_seconds:.0f} s", file=sys.stderr, flush=True)
    return folder


def run_all(jobs: dict[str, list[str]], seeds: tuple[int, ...]) -> dict[str, list[Record]]:
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        futures = {
            name: [pool.submit(run, f"{name}_{s}", [*job, f"seed={s}"]) for s in seeds] for name, job in jobs.items()
        }
        return {name: [Record.read(future.result()) for future in each] for name, each in futures.items()}


def scores(runs: list[Record]) -> list[float]:
    return [run.score for run in runs if run.score is not None]


def presets(chosen: list[str]) -> None:
    names = {f"{task}_{algo}": task for task, (algos, _) in TASKS.items() for algo in algos}
    names = {name: task for name, task in names.items() if not chosen or name in chosen or task in chosen}
    runs = run_all({name: [f"+experiment={name}"] for name in names}, SEEDS)
    body = []
    for name, task in reversed(names.items()):
        each, steps = scores(runs[name]), max(run.rows[-1]["env_steps"] for run in runs[name])
        body.append(
            [
                f"`{name}`",
                f"{steps:,}",
                f"{median(each):.4g}",
                ", ".join(f"{s:.4g}" for s in each),
                TASKS[task][1] or "",
            ]
        )
    table(["Preset", "Steps", "Median", "Seeds", "Target"], body)
    if "spread_ppo" in runs:
        print(f"A random policy scores {random_return(runs['spread_ppo'][0].params['env.factory']):.4g} on spread.")
    if not chosen:
        draw(runs)


def random_return(factory: str, episodes: int = 200) -> float:
    """Averaged over the agents, as a policy's return is."""
    env, total = locate(factory, "env.factory")(), 0.0
    for index, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(index)
    for seed in range(episodes):
        env.reset(seed=seed)
        while env.agents:
            total += fmean(env.step({agent: env.action_space(agent).sample() for agent in env.agents})[1].values())
    return total / episodes


def draw(runs: dict[str, list[Record]]) -> None:
    figure = Figure(figsize=(13, 6), layout="constrained")
    lines = {}
    for axes, (task, (algos, target)) in zip(np.ravel(figure.subplots(2, 4)), reversed(TASKS.items()), strict=True):
        for algo in algos:
            lines[algo] = draw_band(
                axes, [run.curve("env_steps") for run in runs[f"{task}_{algo}"]], f"C{ALGOS.index(algo)}"
            )
        if target:
            axes.axhline(target, color="grey", linestyle=":", linewidth=1)
        axes.set_title(task)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.supylabel("training return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False, title="against env steps")
    figure.savefig(ROOT / "docs/images/presets.png", dpi=100)


def modes() -> None:
    runs = run_all({f"{a}_{m}": [f"algo={a}", f"collection={m}"] for a in ALGOS for m in MODES}, tuple(range(5)))
    solved = {name: sum(score >= 475 for score in scores(each)) for name, each in runs.items()}
    table(
        ["Seeds of 5 at 475 or more", *MODES], [[algo, *(solved[f"{algo}_{mode}"] for mode in MODES)] for algo in ALGOS]
    )


def against_random(run_dir: Path, games: int = 2000) -> tuple[float, float]:
    """The shares of tic-tac-toe games won and lost against a random player, who moves first in half of them."""
    from pettingzoo.classic import tictactoe_v3

    env, rng, policy, outcomes = tictactoe_v3.env(), np.random.default_rng(0), pronk.load_policy(run_dir), []
    for game in range(games):
        env.reset()
        for agent in env.agent_iter():
            obs, reward, over, _, _ = env.last()
            ours, legal = agent == env.possible_agents[game % 2], np.flatnonzero(obs["action_mask"])
            action = None if over else policy.act(obs) if ours else rng.choice(legal)
            assert over or action in legal
            outcomes += [reward] * (over and ours)
            env.step(action)
    return outcomes.count(1) / games, outcomes.count(-1) / games


def tictactoe() -> None:
    runs = run_all({"tictactoe_ppo": ["+experiment=tictactoe_ppo"]}, SEEDS)["tictactoe_ppo"]
    shares = [against_random(run.folder.path) for run in runs]
    table(
        ["Seed", "Won", "Lost"],
        [[s, f"{won:.1%}", f"{lost:.1%}"] for s, (won, lost) in zip(SEEDS, shares, strict=True)],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["presets"]:
        presets(sys.argv[2:])
    elif sys.argv[1:] == ["modes"]:
        modes()
    elif sys.argv[1:] == ["tictactoe"]:
        tictactoe()
    else:
        sys.exit(__doc__)
