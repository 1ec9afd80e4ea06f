import json
import socket
import time
import urllib.request

import pytest
import torch

import pronk
from helpers import SMALL, Bench, configure, free_port, quick, rows, train
from pronk.collection.ledger import Ledger
from pronk.data import loader
from pronk.diagnostics.estimates import Estimator
from toys import Bandit, trouble

IN_TURN = "collection=local_sync pipeline=direct"
OVERLAPPED = "collection=ray_async pipeline=threaded"


@pytest.mark.parametrize(
    ("stage", "mode"),
    [
        ("env", OVERLAPPED),
        ("loader", IN_TURN),
        ("learner", IN_TURN),
        pytest.param("env", IN_TURN, marks=pytest.mark.full),
        pytest.param("loader", OVERLAPPED, marks=pytest.mark.full),
        pytest.param("learner", OVERLAPPED, marks=pytest.mark.full),
    ],
)
def test_the_slowed_stage_is_named_with_an_override_that_is_accepted(stage, mode, monkeypatch):
    job = [*SMALL, *mode.split(), "total_steps=1500", "eval.episodes=0"]
    if stage == "loader":
        monkeypatch.setattr(loader, "_assemble", lambda *args, real=loader._assemble: time.sleep(0.03) or real(*args))
    else:
        slow = ["algo._target_=extensions:Slow", "engine.backend=torch"]  # after a fallback, the advice is to mend that
        job += [trouble("slow", at=1, seconds=0.0005)] if stage == "env" else slow
    result = train(*job)
    assert result.bottleneck == stage
    name, last = {"env": "collect", "loader": "load", "learner": "learn"}[stage], rows(result.run_dir)[-1]
    slept = 0.0005 * result.env_steps if stage == "env" else 0.03 * result.updates
    assert slept <= last[f"pipeline/{name}_busy"] * result.train_seconds
    others = {"collect", "load", "learn"} - {name}
    assert last[f"pipeline/{name}_waiting"] < min(last[f"pipeline/{other}_waiting"] for other in others)
    suggested = [word.rstrip(".,") for word in result.advice.split() if "=" in word]
    assert configure(*job, *suggested) != configure(*job)


def test_a_trace_has_a_lane_for_every_stage():
    result = train(*SMALL, "collection=local_async", "collection.workers=2", "trace=true")
    events = json.loads((result.run_dir / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert {span["name"] for span in spans} == {"collect", "load", "wait", "update"}
    assert sum(span["name"] == "update" for span in spans) == result.updates
    assert {"worker 0", "worker 1", "pronk-loader-0"} < {
        event["args"]["name"] for event in events if event["ph"] == "M"
    }


def test_prometheus_is_served_while_the_job_runs():
    port = free_port()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    class Scrapes(pronk.Callback):
        def on_report(self, metrics, run):
            self.page = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
            assert f"pronk_env_steps {metrics['env_steps']:.1f}" in self.page

    scraper = Scrapes()
    quick("pipeline=threaded", f"report.prometheus_port={port}", callback=scraper)
    assert "pronk_pipeline_learner_queue " in scraper.page and "pronk_pipeline_update_seconds " in scraper.page
    socket.create_server(("127.0.0.1", port)).close()


def test_off_policy_estimates_find_the_current_policys_return_on_a_bandit():
    bench, estimator = Bench("env.id=toys:Bandit-v0", "collection.num_envs=500"), Estimator(2000, 100)
    estimator.add(bench.batch())
    target = torch.tensor([0.1, 0.1, 0.8])
    bench.policy.action_head.weight.data[:], bench.policy.action_head.bias.data[:] = 0, target.log()
    estimates, truth = estimator.estimate(bench.policy), float(target @ torch.tensor(Bandit.PAYOUTS))
    assert estimates["estimate/behaviour"] == pytest.approx(5 / 3, abs=0.1)
    assert estimates["estimate/ordinary"] == pytest.approx(truth, abs=0.25)
    assert estimates["estimate/weighted"] == pytest.approx(truth, abs=0.1)
    assert estimates["estimate/effective_episodes"] == pytest.approx(2000 / (3 * float(target @ target)), rel=0.1)


@pytest.mark.parametrize("preempted", [None, lambda: True])
def test_episodes_are_joined_across_rollouts_but_not_across_a_gap(preempted):
    bench = Bench("model=gru", "collection.rollout_length=4")
    load, estimator = loader.Loader(torch.device("cpu"), Ledger()), Estimator(999, 999)
    rollouts = bench.rollouts(60, preempted=preempted)
    for rollout in rollouts[:40]:
        estimator.add(load([rollout]))
    returns = [r for rollout in rollouts[:40] for r in rollout.info.episodes.returns["default"]]
    estimates = estimator.estimate(bench.policy)
    assert estimates["estimate/ordinary"] == pytest.approx(sum(returns) / len(returns), rel=1e-4)
    for rollout in rollouts[41::2]:
        estimator.add(load([rollout]))
    assert estimator.estimate(bench.policy) == estimates  # no CartPole episode fits in one such rollout


def test_estimates_are_logged():
    last = rows(quick("collection=local_async", "eval.off_policy_episodes=10").run_dir)[-1]
    assert 0 < last["estimate/weighted"] < 100 and "estimate/ordinary" in last
