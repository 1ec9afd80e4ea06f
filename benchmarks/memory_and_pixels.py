"""PPO with a memory or a CNN, beside the fastest peers on the same work: `memory_and_pixels.py [WORK]...`."""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median
from typing import NamedTuple

from common import scratch, table
from peers import Peer
from pronk.system.process import cores
from speed import Sides, job_speed, race

SCRIPTS = {
    "JAX": "rejax_style_ppo",
    "CleanRL's way": "cleanrl_ppo",
    "sb3-contrib": "contrib_ppo",
    "Sample Factory": "samplefactory_ppo",
}


class Work(NamedTuple):
    job: str
    epochs: int
    minibatch: int
    peers: list[str]
    seconds: float  # of each turn
    actor: list[int]  # each layer's multiplications for one step
    shared: bool

    @property
    def flops_per_step(self) -> int:
        """Acting, and in each epoch a forward and a backward pass. The observation needs no gradient."""
        forward = 2 * sum(self.actor)
        towers = 1 if self.shared else 2
        return towers * (forward + self.epochs * (3 * forward - 2 * self.actor[0]))


def remembering(kind: str, gates: int, peers: list[str]) -> Work:
    return Work(f"model={kind}", 4, 512, peers, 3, [4 * 64, 64 * 64, gates * 128 * 64], False)


WORK = {
    "lstm": remembering("lstm", 4, ["JAX", "CleanRL's way", "sb3-contrib"]),
    "gru": remembering("gru", 3, ["JAX", "CleanRL's way"]),
    "breakout": Work(
        "env=minatar env.compile=false", 3, 256, ["JAX"], 3, [64 * 36 * 16, 36 * 144 * 32, 1152 * 128], True
    ),
    "atari": Work(
        "env=atari",
        3,
        256,
        ["CleanRL's way", "Sample Factory"],
        8,
        [400 * 256 * 32, 81 * 512 * 64, 49 * 576 * 64, 3136 * 512],
        True,
    ),
}


def sides_of(name: str, stack: ExitStack) -> Sides:
    work = WORK[name]
    job = ["algo=ppo", *work.job.split(), f"algo.epochs={work.epochs}", f"algo.minibatch_size={work.minibatch}"]
    placements = {
        "no workers": ["collection=local_sync"],
        f"{cores()} workers": ["collection=ray_sync", f"collection.workers={cores()}", f"engine.threads={cores()}"],
    }
    sides: Sides = {"pronk": {label: functools.partial(job_speed, job + own) for label, own in placements.items()}}
    for peer in work.peers:
        counts = {cores()} if peer == "JAX" else {1, cores()}
        started = {count: stack.enter_context(closing(Peer(SCRIPTS[peer], name, count))) for count in sorted(counts)}
        sides[peer] = {f"threads={count}": one.speed for count, one in started.items()}
    return sides


def measured(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        with ExitStack() as stack:
            best, rounds = race(sides_of(name, stack), WORK[name].seconds)
        gigaflops = WORK[name].flops_per_step / 1e9
        for side, placement in best.items():
            speed = median(one[side] for one in rounds)
            ratios = [one["pronk"] / one[side] for one in rounds]
            ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" * (side != "pronk")
            yield [name, f"{side} ({placement})", f"{speed:,.0f}", f"{speed * gigaflops:.0f}", ratio]


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(WORK):
        sys.exit(f"{', '.join(unknown)}: the kinds of work are {', '.join(WORK)}")
    with scratch():
        header = ["Work", "Trainer", "Steps a second", "GFLOPs a second", "pronk's speed over it"]
        table(header, measured(sys.argv[1:] or [*WORK]))
