"""Population-based training, leagues and MAPPO. Runs are kept as `learning.py` keeps them.

populations.py pbt         a population from five decades of learning rates, beside the same members left alone
populations.py tictactoe   a league's policy against a perfect player
populations.py rps         how far a league and plain self-play can be exploited at rock-paper-scissors
populations.py mappo       a central critic beside independent PPO, by pronk's verdict
"""

import functools
import shutil
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import pronk
from common import UNTRACKED, table
from learning import DEFAULT_SEEDS, OUT, run_all
from pronk.analysis.comparison import Comparison

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Squares = frozenset[int]


def swept(name: str, *overrides: str) -> Comparison:
    shutil.rmtree(OUT / name, ignore_errors=True)
    return pronk.sweep([*UNTRACKED, *overrides, f"run_dir={OUT / name}"])


def pbt() -> None:
    job = ["algo=ppo", "env=pendulum", "total_steps=1.6e5", "collection.num_envs=16", "eval.episodes=50"]
    rates = np.geomspace(1e-6, 1e-1, 8)
    body = []
    for seed in (100, 200, 300):
        axis = "algo.lr=tag(log,interval(1e-6,1e-1))"
        population = swept(f"pbt_{seed}", "+sweep=pbt", axis, f"seed={seed}", "sweep.every_steps=2e4", *job)
        best = max(population.analysis.runs, key=lambda run: run.final_return or -np.inf).folder.path
        alone = {f"pbt_alone_{one:.4g}": [*job, f"algo.lr=[[0,{one:.4g}],[160000,0]]"] for one in rates}
        fixed = max((run for (run,) in run_all(alone, (seed,)).values()), key=lambda run: run.final_return).folder.path
        # The best of eight is lucky too, so both play other episodes.
        body.append([seed, *(f"{pronk.evaluate(one, 500, ['seed=1']).return_mean:.0f}" for one in (best, fixed))])
    table(["Seed", "The population's best", "The best fixed member"], body)


@functools.cache
def outcomes(own: Squares, other: Squares) -> dict[int, int]:
    """Of each move, under perfect play: 1 if the player to move wins, 0 or -1."""
    wins = {move: any((own | {move}).issuperset(line) for line in LINES) for move in set(range(9)) - own - other}
    return {move: 1 if won else -max(outcomes(other, own | {move}).values(), default=0) for move, won in wins.items()}


def losses_to_perfect(run_dir: Path, games: int = 1000) -> list[float]:
    """The shares lost, moving first and second. The perfect player chooses at random among its best moves."""
    from pettingzoo.classic import tictactoe_v3

    env = tictactoe_v3.env()
    rng = np.random.default_rng(0)
    policy = pronk.load_policy(run_dir)
    lost = dict.fromkeys(env.possible_agents, 0)
    for ours in env.possible_agents * games:
        env.reset()
        held = dict.fromkeys(env.possible_agents, Squares())
        for agent in env.agent_iter():
            obs, reward, over, _, _ = env.last()
            move = None
            if over:
                lost[ours] += agent == ours and reward < 0
            elif agent == ours:
                move = int(policy.act(obs))
            else:
                values = outcomes(held[agent], held[ours])
                move = int(rng.choice([one for one in sorted(values) if values[one] == max(values.values())]))
            held[agent] |= {move} - {None}
            env.step(move)
    return [count / games for count in lost.values()]


def tictactoe() -> None:
    runs = run_all({"tictactoe_league": ["+experiment=tictactoe_league"]}, DEFAULT_SEEDS)
    body = [[run.seed, *(f"{x:.1%}" for x in losses_to_perfect(run.folder.path))] for run in runs["tictactoe_league"]]
    table(["Seed", "Lost, moving first", "Moving second"], body)


class RockPaperScissors(ParallelEnv):
    """One throw, which pays 1, 0 or -1."""

    possible_agents = ("left", "right")

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(1)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions: dict) -> tuple[dict, ...]:
        self.agents = []
        won = (0.0, 1.0, -1.0)[(actions["left"] - actions["right"]) % 3]
        return dict.fromkeys(actions, 0), {"left": won, "right": -won}, dict.fromkeys(actions, True), {}, {}


def exploitability(*policies: Path) -> float:
    """What the best answer wins a throw from an even mixture of them: from 0 to 1."""
    chances = np.mean([pronk.load_policy(one).probabilities(0) for one in policies], 0)
    return float((np.roll(chances, 1) - np.roll(chances, -1)).max())


def rps() -> None:
    job = ["algo=ppo", "env.factory=populations:RockPaperScissors", "total_steps=2e5"]
    kinds = {"rps_alone": [], "rps_entropy": ["algo.entropy_coeff=0.1"], "rps_league": ["policies.league=[right]"]}
    runs = run_all({name: [*job, *own] for name, own in kinds.items()}, DEFAULT_SEEDS)
    body = []
    for alone, unsure, league in zip(*runs.values(), strict=True):
        members = sorted((league.folder.path / "league").glob("*.pt"))
        each = exploitability(alone.folder.path), exploitability(unsure.folder.path), exploitability(*members)
        body.append([alone.seed, *(f"{one:.3f}" for one in each)])
    table(["Seed", "Self-play's last policy", "With the league's entropy", "The league's mixture"], body)


def mappo() -> None:
    print(swept("mappo", "+experiment=reference_mappo", "model.central_critic=false,true", "seed=range(11,16)"))


if __name__ == "__main__":
    parts = {"pbt": pbt, "tictactoe": tictactoe, "rps": rps, "mappo": mappo}
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]]()
