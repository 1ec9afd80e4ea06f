"""What running side by side gains: preemption; and the costs that limit a cluster."""

from statistics import median

import psutil

from common import ENDLESS, rows, scratch, table, train


def preemption() -> None:
    def speed(fraction: float | str) -> float:
        slow = f"env.wrappers=[{{_target_:'slowed:SlowEnv',seconds:0.0005,factor:10,marker:slow_{fraction}}}]"
        job = ["collection=ray_sync", "collection.workers=4", "collection.num_envs=16", slow, "stop.seconds=5"]
        return train(*ENDLESS, *job, f"collection.preempt_fraction={fraction}").steps_per_second

    waiting = speed("null")
    preempting = speed(0.6)
    table(
        ["Steps a second, waiting", "Preempting", "Ratio"],
        [[f"{waiting:,.0f}", f"{preempting:,.0f}", f"{preempting / waiting:.2f}"]],
    )


def costs() -> None:
    """For one rollout of one worker. The learner's own process is this one, so its CPU time is known."""
    body = []
    for name, job in {"CartPole, 64 x 32": [], "Pong, 16 x 20": ["+experiment=pong_impala"]}.items():
        last = rows(
            train(
                *job, *ENDLESS, "collection=ray_sync", "pipeline=direct", "engine.threads=1", "stop.seconds=4"
            ).run_dir
        )[-1]
        each = {
            key.partition("/")[2]: value / last["speed/updates"]
            for key, value in last.items()
            if key.startswith("pipeline/")
        }
        collect = each["env_seconds"] + each["act_seconds"]
        times = [collect, each["wait_seconds"] - collect, each["update_seconds"]]
        sizes = [each["rollout_bytes"], each["broadcast_bytes"]]
        body.append([name, *(f"{size / 1e3:,.0f}" for size in sizes), *(f"{seconds * 1e3:,.1f}" for seconds in times)])
    table(["Work", "Rollout, kB", "Broadcast, kB", "Collect, ms", "Round trip and load, ms", "Update, ms"], body)


def gradients() -> None:
    def loopback() -> int:
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    def measure(*scheme: str) -> list[str]:
        before = loopback()
        job = [
            "collection=local_sync",
            "pipeline=direct",
            "model.hidden=[512,512]",
            "collection.num_envs=4",
            "engine.threads=1",
        ]
        reports = rows(train(*ENDLESS, *job, *scheme, "stop.seconds=3", "report.every_seconds=0.3").run_dir)
        updates = reports[-1]["speed/updates"]
        sent = reports[-1].get("learners/gradient_bytes", 0)
        update = median(row["pipeline/update_seconds"] / row["speed/updates"] for row in reports[1:])
        return [
            " ".join(scheme),
            f"{sent / 1e3:,.0f}",
            f"{(loopback() - before) / updates / 1e3:,.0f}",
            f"{update * 1e3:.1f}",
        ]

    schemes = [("learners=single",)]
    schemes += [
        (f"learners={name}", f"learners.compress={flag}")
        for name in ("allreduce", "ps_sync")
        for flag in ("false", "true")
    ]
    table(
        ["Scheme", "Gradient, kB", "All loopback traffic per update, kB", "Update, ms"],
        (measure(*one) for one in schemes),
    )


if __name__ == "__main__":
    with scratch():
        preemption()
        costs()
        gradients()
