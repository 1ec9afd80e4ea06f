"""Does it learn? Runs are kept under outputs/learning, and one whose config has not changed is not run again.

learning.py presets [NAME]...       the tuned presets, or some of them
learning.py defaults [OVERRIDE]...  each algorithm's defaults on five tasks
learning.py unseen [OVERRIDE]...    the defaults on two tasks that they were not tuned on
learning.py pixels                  the MinAtar and Pong presets
learning.py replayed [NAME]...      the presets of DQN, SAC and TD3, or some of them
learning.py soonest                 the seconds that IMPALA takes to reach 450 on CartPole
learning.py modes                   the defaults in every collection mode
learning.py tictactoe               a policy from self-play, against a random player
"""

import logging
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

import pronk
from common import ROOT, UNTRACKED, table
from pronk.analysis.records import Record
from pronk.analysis.reports.charts import draw_band, look, mark_level
from pronk.commands import launch
from pronk.config.schema import Config
from pronk.runs.preflight.random_play import random_return
from pronk.store.folder import Folder, config_text
from pronk.store.reopen import stored_config
from pronk.system.process import CORES_VARIABLE, cores, variables

OUT = Path("outputs/learning").resolve()
SEEDS = (1, 2, 3, 4, 5)  # presets are tuned on seeds from 100 up
DEFAULT_SEEDS = (11, 12, 13)  # the defaults and the pixel presets were tuned on others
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
PIXELS = {"breakout": (ALGOS, 30), "space_invaders": (("ppo",), 100), "pong": (("ppo", "small_impala"), 18)}
DEFAULTS = {  # the steps, and the median final evaluation to reach
    "Pendulum-v1": (1_000_000, -200),
    "MountainCarContinuous-v0": (500_000, 90),
    "Acrobot-v1": (500_000, -90),
    "LunarLander-v3": (2_000_000, 200),
    "Hopper-v5": (1_000_000, 1500),
}
REPLAYED = {
    "cartpole_dqn": 495, "acrobot_dqn": -85, "mountaincar_dqn": -115, "pendulum_sac": -170, "hopper_sac": 2500,
    "pendulum_td3": -170, "hopper_td3": 1400, "stateless_pendulum_sac": -200, "apex": 12,
}  # fmt: skip
UNSEEN = {"InvertedPendulum-v5": 300_000, "Blackjack-v1": 300_000}


def run(name: str, overrides: list[str]) -> Folder:
    logging.getLogger("pronk").setLevel(logging.ERROR)
    folder = Folder(OUT / name)
    overrides = [*UNTRACKED, *overrides, f"run_dir={OUT / name}"]
    config = launch.interpret(overrides, False, [])
    assert isinstance(config, Config)
    stored = folder.path / "config.yaml"
    is_same = stored.exists() and stored.read_text() == config_text(config)
    if not (is_same and folder.outcome() == "finished"):
        if not is_same:
            shutil.rmtree(folder.path, ignore_errors=True)
        result = pronk.train([f"resume={folder.path}"] if is_same else overrides)
        print(f"{name}: {result.eval_return_mean:.4g} in {result.train_seconds:.0f} s", file=sys.stderr, flush=True)
    return folder


def run_all(jobs: dict[str, list[str]], seeds: tuple[int, ...], at_once: int = 0) -> dict[str, list[Record]]:
    """The runs share out the cores, as a sweep's jobs do."""
    at_once = at_once or cores()
    with (
        variables(**{CORES_VARIABLE: str(cores() // at_once)}),
        ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn")) as pool,
    ):
        futures = {
            name: [pool.submit(run, f"{name}_{s}", [*job, f"seed={s}"]) for s in seeds] for name, job in jobs.items()
        }
        return {name: [Record.read(future.result()) for future in each] for name, each in futures.items()}


def scores(runs: list[Record]) -> list[float]:
    return [run.final_return for run in runs if run.final_return is not None]


def presets(chosen: list[str]) -> None:
    names = {f"{task}_{algo}": task for task, (algos, _) in TASKS.items() for algo in algos}
    names = {name: task for name, task in names.items() if not chosen or name in chosen or task in chosen}
    runs = run_all({name: [f"+experiment={name}"] for name in names}, SEEDS)
    body = []
    for name, task in reversed(names.items()):
        each = scores(runs[name])
        steps = max(run.rows[-1]["env_steps"] for run in runs[name])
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
        print(f"A random policy scores {random_level(runs['spread_ppo']):.4g} on spread.")
    if not chosen:
        draw(runs, dict(reversed(TASKS.items())), "presets")


def random_level(runs: list[Record]) -> float:
    return random_return(stored_config(runs[0].folder))


def draw(runs: dict[str, list[Record]], tasks: dict[str, tuple[tuple[str, ...], float | None]], name: str) -> None:
    across = min(4, len(tasks))
    figure = Figure(figsize=(3.25 * across, 0.6 + 2.7 * len(tasks) / across), layout="constrained")
    panels = np.ravel(figure.subplots(len(tasks) // across, across))
    for axes, (task, (algos, target)) in zip(panels, tasks.items(), strict=True):
        for algo in algos:
            draw_band(
                axes, [run.curve("env_steps") for run in runs[f"{task}_{algo}"]], ALGOS.index(algo.split("_")[-1])
            )
        mark_level(axes, target, "target")
        axes.set_title(task)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.supylabel("training return")
    lines = [Line2D([], [], **look(index)) for index in range(len(ALGOS))]
    figure.legend(lines, ALGOS, loc="outside lower center", ncols=4, frameon=False, title="against env steps")
    figure.savefig(ROOT / f"docs/images/{name}.png", dpi=100)


def with_defaults(steps: dict[str, int], algos: tuple[str, ...], overrides: list[str]) -> dict[str, list[Record]]:
    """Only the algorithm, the env and the steps are set, so IMPALA and APPO run free."""
    jobs = {f"{env}_{a}": [f"algo={a}", f"env={env}", f"total_steps={steps[env]}"] for env in steps for a in algos}
    return run_all({name: job + overrides for name, job in jobs.items()}, DEFAULT_SEEDS)


def summed_up(runs: list[Record]) -> str:
    return f"{median(scores(runs)):.4g} ({', '.join(f'{score:.4g}' for score in scores(runs))})"


def defaults(overrides: list[str]) -> None:
    runs = with_defaults({env: steps for env, (steps, _) in DEFAULTS.items()}, ALGOS, overrides)
    body = [
        [env, f"{steps:,}", *(summed_up(runs[f"{env}_{algo}"]) for algo in ALGOS), target]
        for env, (steps, target) in DEFAULTS.items()
    ]
    table(["Task", "Steps", *ALGOS, "Target"], body)


def unseen(overrides: list[str]) -> None:
    runs = with_defaults(UNSEEN, ALGOS[:3], [*overrides, "eval.episodes=1000"])
    body = []
    for env in UNSEEN:
        random = random_level(runs[f"{env}_ppo"])
        (*others, ppo) = (median(scores(runs[f"{env}_{a}"])) for a in ALGOS[:3])
        body.append(
            [env, f"{random:.3g}", f"{ppo:.4g}", *(f"{x:.4g} ({(x - random) / (ppo - random):.0%})" for x in others)]
        )
    table(["Task", "Random", "ppo", "impala", "appo"], body)


def pixels() -> None:
    """Pong's runs are timed, so each has the machine to itself, and stops at its target."""
    body = []
    for task, (algos, target) in PIXELS.items():
        timed = [f"stop.return_mean={target}"] * (task == "pong")
        jobs = {f"{task}_{algo}": [f"+experiment={task}_{algo}", *timed] for algo in algos}
        runs = run_all(jobs, DEFAULT_SEEDS if task == "breakout" else DEFAULT_SEEDS[:1], len(timed))
        for name in jobs:
            result = runs[name][0].result
            assert result
            training = median(run.result.return_mean for run in runs[name] if run.result)
            returns = f"{training:.1f}", summed_up(runs[name])
            body.append([f"`{name}`", f"{result.env_steps:,}", *returns, target, f"{result.train_seconds / 60:.1f}"])
    table(["Preset", "Steps", "Last 100 games", "Evaluation", "Target", "Minutes"], body)


def replayed(chosen: list[str]) -> None:
    runs = run_all({name: [f"+experiment={name}"] for name in chosen or REPLAYED}, SEEDS)
    steps = {name: max(run.rows[-1]["env_steps"] for run in each) for name, each in runs.items()}
    table(
        ["Preset", "Steps", "Median (seeds)", "Target"],
        [[f"`{name}`", f"{steps[name]:,}", summed_up(each), REPLAYED[name]] for name, each in runs.items()],
    )


def soonest() -> None:
    job = ["algo=impala", "stop.return_mean=450", "eval.episodes=1"]
    runs = run_all(
        {f"soonest_{one}": [*job, f"algo.settings={one}"] for one in ("tuned", "basic")}, tuple(range(1, 8)), 1
    )
    results = {name: [run.result for run in each if run.result] for name, each in runs.items()}
    body = [
        [name, f"{median(r.env_steps for r in each):,.0f}", f"{median(r.train_seconds for r in each):.2f}"]
        for name, each in results.items()
    ]
    table(["Medians of 7 seeds", "Steps to 450", "Seconds"], body)


def modes() -> None:
    runs = run_all({f"{a}_{m}": [f"algo={a}", f"collection={m}"] for a in ALGOS for m in MODES}, tuple(range(5)))
    solved = {name: sum(score >= 475 for score in scores(each)) for name, each in runs.items()}
    table(
        ["Seeds of 5 at 475 or more", *MODES], [[algo, *(solved[f"{algo}_{mode}"] for mode in MODES)] for algo in ALGOS]
    )


def against_random(run_dir: Path, games: int = 2000) -> tuple[float, float]:
    """The shares of tic-tac-toe games won and lost against a random player, who moves first in half of them."""
    from pettingzoo.classic import tictactoe_v3

    env = tictactoe_v3.env()
    rng = np.random.default_rng(0)
    policy = pronk.load_policy(run_dir)
    outcomes = []
    for game in range(games):
        env.reset()
        for agent in env.agent_iter():
            obs, reward, over, _, _ = env.last()
            ours = agent == env.possible_agents[game % 2]
            legal = np.flatnonzero(obs["action_mask"])
            action = None if over else policy.act(obs) if ours else rng.choice(legal)
            assert over or action in legal
            outcomes += [reward] * (over and ours)
            env.step(action)
    return outcomes.count(1) / games, outcomes.count(-1) / games


def tictactoe() -> None:
    runs = run_all({"tictactoe_ppo": ["+experiment=tictactoe_ppo"]}, SEEDS[:3])["tictactoe_ppo"]
    shares = [against_random(run.folder.path) for run in runs]
    table(
        ["Seed", "Won", "Lost"],
        [[s, f"{won:.1%}", f"{lost:.1%}"] for s, (won, lost) in zip(SEEDS[:3], shares, strict=True)],
    )


if __name__ == "__main__":
    with_words = {"presets": presets, "defaults": defaults, "unseen": unseen, "replayed": replayed}
    alone = {"pixels": pixels, "soonest": soonest, "modes": modes, "tictactoe": tictactoe}
    name, *words = sys.argv[1:] or [""]
    if name in with_words:
        with_words[name](words)
    elif name in alone and not words:
        alone[name]()
    else:
        sys.exit(__doc__)
