"""Memory over long runs, and time and memory as a job grows tenfold."""

from collections.abc import Iterator

from common import peak_memory, result_of, scratch, table

SLOWED = ["pipeline.stages=[{_target_:'slowed:slow_learner',seconds:0.004}]", "eval.episodes=0"]
LOCAL = [
    "collection=local_sync",
    "pipeline=direct",
    "env.vectorization=python",
    "eval.episodes=0",
    "tracking.enabled=false",
]
PONG = ["+experiment=pong_impala", "eval.episodes=0"]
PAIRS = {
    "Steps, with a slowed learner": ([*SLOWED, "total_steps=5e5"], ["total_steps=5e6"]),
    "Steps, on Pong": ([*PONG, "total_steps=5e4"], ["total_steps=5e5"]),
    "Steps": ([*LOCAL, "total_steps=1e5"], ["total_steps=1e6"]),
    "Envs, and so steps": ([*LOCAL, "total_steps=1e5"], ["collection.num_envs=640", "total_steps=1e6"]),
    "Batch, and so steps": ([*LOCAL, "total_steps=1e5"], ["pipeline.batch_size=20480", "total_steps=1e6"]),
}


def measured() -> Iterator[list[str]]:
    for index, (name, (job, larger)) in enumerate(PAIRS.items()):
        small = peak_memory(job, f"small{index}")
        large = peak_memory([*job, *larger], f"large{index}")
        seconds = [result_of(f"{size}{index}")["train_seconds"] for size in ("small", "large")]
        yield [name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}", f"{seconds[1] / seconds[0]:.1f}"]


if __name__ == "__main__":
    with scratch():
        table(["Ten times the", "Peak MB before", "After", "Memory ratio", "Time ratio"], measured())
