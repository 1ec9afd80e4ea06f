"""pronk beside its peers on the same work: `make bench`, or `speed.py SECTION...`.

Each side first tries its candidate settings and keeps the fastest. Then the sides take turns for several
rounds, and a ratio is the median over the rounds.
"""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from statistics import median

import baselines3
from common import ENDLESS, ROOT, RUN, Window, peak_memory, rows, scratch, table, train
from peers import Peer
from pronk.system.process import cores

ROUNDS = 3
TRACKED = "tracking.enabled=true"
Sides = dict[str, dict[str, Callable[[float], float]]]  # each side's placements, from seconds to steps a second
# The normalisers are off on every side, so that all do the same work.
SAME = [
    *ENDLESS,
    TRACKED,
    "model.normalize_observations=false",
    "model.normalize_rewards=false",
    "report.every_seconds=1",
]
BASIC = "algo.settings=basic"  # one step on each batch for IMPALA and APPO, as the peers take
PYTHON = ["env.vectorization=python", "env.compile=false"]
WORK = {
    "IMPALA, native vector env": (["algo=impala"], None),
    "IMPALA, Python envs": (["algo=impala", *PYTHON], "a2c"),
    "APPO, Python envs": (["algo=appo", *PYTHON], None),
    "PPO, Python envs": (["algo=ppo", *PYTHON], "ppo"),
    "IMPALA, Pong": (["+experiment=pong_impala"], None),
}
PENDULUM = "algo=ppo env=pendulum model.activation=relu"
# The job, its peer, and its epochs and minibatch. The peer `torch` is pronk's other back end.
COMPILED = {
    "One pass, Gymnasium's CartPole": ("algo=impala", "rejax", 1, 2048),
    "The same, `examples/fast_cartpole.py`": ("algo=impala env.id=fast_cartpole:FastCartPole", "rejax", 1, 2048),
    "PPO, minibatch 512": ("algo=ppo", "rejax", 4, 512),
    "PPO, minibatch 64": ("algo=ppo", "rejax", 4, 64),
    "PPO, Gymnasium's Pendulum, ReLU, minibatch 512": (PENDULUM, "rltools", 4, 512),
    "The same, minibatch 64": (PENDULUM, "rltools", 4, 64),
    "PPO, 256x256, minibatch 256": ("algo=ppo model.hidden=[256,256]", "torch", 4, 256),
}


def job_speed(overrides: list[str], seconds: float) -> float:
    is_replayed = {"algo=dqn", "algo=sac"} & set(overrides)
    train(*overrides, *SAME, *[BASIC] * (not is_replayed), callback=(window := Window(seconds)))
    return window.speed


def candidates(work: list[str], engine: str) -> dict[str, Callable[[float], float]]:
    mode = "ray_sync" if "algo=ppo" in work else "ray_async"
    settings = {"no workers": ["collection=local_sync"]}
    settings |= {
        f"{n} worker{'s' * (n > 1)}": [f"collection={mode}", f"collection.workers={n}"]
        for n in (1, 2, 4, 8)
        if n <= cores()
    }
    if engine == "native" and "algo=impala" in work:
        settings["1 worker, direct"] = ["pipeline=direct"]
        settings["1 thread, direct"] = ["collection=local_async", "pipeline=direct"]
    return {name: functools.partial(job_speed, [*work, f"engine={engine}", *own]) for name, own in settings.items()}


def race(sides: Sides, seconds: float) -> tuple[dict[str, str], list[dict[str, float]]]:
    """Each side's best placement, and its speed there in each round."""
    best = {side: max(each, key=lambda key, each=each: each[key](seconds / 2)) for side, each in sides.items()}
    return best, [{side: sides[side][best[side]](seconds) for side in sides} for _ in range(ROUNDS)]


def flops_per_step(job: str, epochs: int) -> int:
    """Acting; PPO's valuing of the batch; and a forward and a backward pass of both networks in each epoch."""
    (features, outputs) = (3, 1) if "pendulum" in job else (4, 2)
    width = 256 if "256" in job else 64
    actor, critic = (2 * sum(a * b for a, b in itertools.pairwise((features, width, width, n))) for n in (outputs, 1))
    passes = 3 * (actor + critic) - 2 * 2 * features * width  # the features need no gradient
    return actor + critic * ("algo=ppo" in job) + epochs * passes


def headline() -> None:
    """The README's figures: a user's own loss beside the fastest peer's built-in one, and untouched defaults."""
    shutil.copy(ROOT / "benchmarks/ideas.py", ".")
    own = ["algo=ppo", "algo._target_=ideas:Penalised", "algo.penalty=0.5", "algo.epochs=4", "algo.minibatch_size=512"]
    with closing(Peer("rejax_ppo", 4, 512)) as rejax:
        best, rounds = race({"pronk": candidates(own, "native"), "Rejax": {"": rejax.speed}}, 4)
    ratios = [one["pronk"] / one["Rejax"] for one in rounds]
    speeds = [f"{median(one[side] for one in rounds):,.0f}" for side in ("pronk", "Rejax")]
    row = [f"PPO with a KL penalty ({best['pronk']})", *speeds]
    table(
        ["Steps a second", "pronk", "Rejax's PPO", "Ratio"],
        [[*row, f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]],
    )
    results = {algo: [train(f"algo={algo}", TRACKED) for _ in range(ROUNDS)] for algo in ("impala", "ppo")}
    table(
        ["At default settings", "Steps a second"],
        [[algo, f"{median(one.steps_per_second for one in each):,.0f}"] for algo, each in results.items()],
    )


def compiled() -> None:
    shutil.copy(ROOT / "examples/fast_cartpole.py", ".")
    brief = [*RUN, "algo=ppo", "total_steps=1", "tracking.enabled=false"]
    launches = []
    for _ in range(2):
        started = time.perf_counter()
        subprocess.run(brief, check=True, capture_output=True, env=os.environ | {"NUMBA_CACHE_DIR": "empty_at_first"})
        launches.append(time.perf_counter() - started)
    print(f"pronk compiles for {launches[0] - launches[1]:.0f} s, once.\n")

    def measured() -> Iterator[list[str]]:
        for name, (job, peer, epochs, minibatch) in COMPILED.items():
            work = [*job.split(), *[f"algo.epochs={epochs}", f"algo.minibatch_size={minibatch}"] * (epochs > 1)]
            with ExitStack() as stack:
                if peer == "torch":
                    own = {n: [*work, "engine.backend=torch", f"engine.threads={n}"] for n in {1, cores()}}
                    theirs = {f"threads={n}": functools.partial(job_speed, own[n]) for n in own}
                    compiling = ""
                else:
                    threads = {1, cores()} if peer == "rltools" else {cores()}
                    peers = {n: Peer(f"{peer}_ppo", epochs, minibatch, MKL_NUM_THREADS=str(n)) for n in sorted(threads)}
                    theirs = {f"threads={n}": stack.enter_context(closing(one)).speed for n, one in peers.items()}
                    compiling = f"{max(one.compile_seconds for one in peers.values()):.0f} s"
                best, rounds = race({"pronk": candidates(work, "native"), peer: theirs}, 4)
            ours = median(one["pronk"] for one in rounds)
            ratios = [one["pronk"] / one[peer] for one in rounds]
            yield [
                name,
                f"{ours:,.0f} ({best['pronk']})",
                f"{peer} {median(one[peer] for one in rounds):,.0f}",
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                f"{ours * flops_per_step(job, epochs) / 1e9:.0f}",
                compiling,
            ]

    table(["Steps a second", "pronk", "Peer", "Ratio", "GFLOPs a second", "Peer's compiling"], measured())


def tuning() -> None:
    def measured() -> Iterator[list[str]]:
        for algo in ("impala", "ppo"):
            job = [f"algo={algo}", "env.wrappers=[slowed:Sleepy]"]
            started = time.perf_counter()
            said = subprocess.run([*RUN, "tune", *job], check=True, capture_output=True, text=True).stdout
            seconds = time.perf_counter() - started
            chosen = said.splitlines()[-1]
            before = job_speed(job, 4)
            after = job_speed([*job, *chosen.split()], 4)
            yield [algo, f"{seconds:.0f} s", f"`{chosen}`", f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.1f}"]

    table(["2 ms asleep in each step", "Tuning took", "It chose", "Steps a second", "Tuned", "Ratio"], measured())


def throughput() -> None:
    def measured() -> Iterator[list[str]]:
        for name, (work, sb3) in WORK.items():
            sides = {"pronk": candidates(work, "native"), "RLlib": candidates(work, "rllib")}
            if sb3:
                sides["SB3"] = {
                    f"{n} thread{'s' * (n > 1)}": functools.partial(baselines3.speed, sb3, n) for n in (1, cores())
                }
            longer = 2 if "Pong" in name else 1
            best, rounds = race(sides, 4 * longer)
            row = [name]
            for side in ("pronk", "RLlib", "SB3"):
                row.append(f"{median(one[side] for one in rounds):,.0f} ({best[side]})" if side in sides else "")
            for side in ("RLlib", "SB3"):
                row.append(f"{median(one['pronk'] / one[side] for one in rounds):.1f}" if side in sides else "")
            yield row

    table(["Steps a second", "pronk", "RLlib", "SB3", "x RLlib", "x SB3"], measured())


def solving() -> None:
    cap = 40

    def seconds(*overrides: str) -> list[float]:
        stop = ["stop.return_mean=450", f"stop.seconds={cap}", "eval.episodes=0", TRACKED]
        results = [train(*overrides, *stop, f"seed={seed}") for seed in range(5)]
        return [result.train_seconds if result.stopped_by == "stop.return_mean" else cap for result in results]

    times = {
        "pronk, `algo=impala`": seconds("algo=impala", "total_steps=1e6"),
        "RLlib, the same config": seconds("algo=impala", "total_steps=1e6", "engine=rllib"),
        "pronk, `+experiment=cartpole_impala`": seconds("+experiment=cartpole_impala"),
        "SB3 PPO": [baselines3.seconds_to(450, seed, cap) for seed in range(5)],
    }
    ours, rllib, preset, sb3 = map(median, times.values())
    ratios = [f"{rllib / ours:.1f} x sooner than RLlib", "", f"{sb3 / preset:.1f} x sooner than SB3", ""]
    body = [
        [name, f"{median(each):.1f}", ", ".join(f"{one:.1f}" for one in each), ratio]
        for (name, each), ratio in zip(times.items(), ratios, strict=True)
    ]
    table(["Seconds to a mean of 450", "Median", f"Seeds 0 to 4 ({cap} if never)", ""], body)


def footprint() -> None:
    def launch(engine: str, attempt: int) -> tuple[float, float]:
        run_dir = f"{engine}{attempt}"
        started = time.time()
        peak = peak_memory(
            [f"engine={engine}", *SAME, BASIC, f"stop.seconds={3 if engine == 'native' else 9}"], run_dir
        )
        first, *_, last = rows(run_dir)
        # The first report's clock, taken back to the first update at the pace of the later ones.
        pace = (last["train_seconds"] - first["train_seconds"]) / (last["speed/updates"] - first["speed/updates"])
        return first["time"] - pace * (first["speed/updates"] - 1) - started, peak

    subprocess.run([*RUN, "algo=ppo", "total_steps=1"], check=True, capture_output=True)  # makes the MLflow store
    pairs = [(launch("native", attempt), launch("rllib", attempt)) for attempt in range(ROUNDS)]
    body = []
    for index, name in enumerate(["Launch to first update, s", "Peak memory of all processes, MB"]):
        ours, theirs = (median(pair[side][index] for pair in pairs) for side in (0, 1))
        body.append([name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{median(a[index] / b[index] for a, b in pairs):.2f}"])
    table(["IMPALA, one worker", "pronk", "RLlib", "Ratio"], body)


def tracking() -> None:
    def speed(enabled: bool) -> float:
        return train(
            "algo=impala", "total_steps=2e6", "eval.episodes=0", f"tracking.enabled={enabled}"
        ).steps_per_second

    ratios = []
    for order in [(True, False), (False, True)] * 2:
        speeds = {enabled: speed(enabled) for enabled in order}
        ratios.append(speeds[True] / speeds[False])
    table(["Tracking on against off", "Each pair"], [[f"{median(ratios):.3f}", ", ".join(f"{r:.3f}" for r in ratios)]])


if __name__ == "__main__":
    sections = {
        section.__name__: section for section in (headline, compiled, footprint, tuning, throughput, solving, tracking)
    }
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"{', '.join(unknown)}: the sections are {', '.join(sections)}")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with scratch():
        for name in sys.argv[1:] or sections:
            sections[name]()
