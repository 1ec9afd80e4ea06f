"""By default every critic learns the mean, however rare and large an outcome, and at any scale of reward."""

import numpy as np
import pytest

import pronk
from helpers import LOCAL, train

OBS = np.ones(1, np.float32)


@pytest.mark.sampled(every=6)
@pytest.mark.parametrize(
    ("job", "chance", "scale"),
    [
        ("algo=dqn total_steps=20000", 0.05, 1),
        ("algo=dqn total_steps=20000 seed=1", 0.05, 1e6),
        ("algo=dqn total_steps=40000", 0.002, 1e-4),
        ("algo=sac env.id=toys:SmoothRisk total_steps=6000 model.hidden=[32,32]", 0.02, 1),
        ("algo=ppo total_steps=100000", 0.02, 1),
        (f"algo=impala total_steps=100000 {' '.join(LOCAL)}", 0.002, 1e3),
    ],
)
def test_a_rare_penalty_is_not_worth_the_risk(job, chance, scale):
    result = train("env.id=toys:Risk", *job.split(), f"env.kwargs={{chance:{chance},scale:{scale}}}")
    policy = pronk.load_policy(result.run_dir)
    assert policy.act(OBS) <= 0 and result.eval_return_mean == pytest.approx(0.5 * scale)
    assert policy.value(OBS) == pytest.approx(0.5 * scale, rel=0.4)


@pytest.mark.parametrize("job", ["algo=ppo env.id=toys:Risk", "algo=appo env.id=toys:SmoothRisk"])
def test_standardised_advantages_do_not_hide_a_penalty_that_most_minibatches_lack(job):
    assert train(*job.split(), *LOCAL, "env.kwargs.chance=0.002", "total_steps=1e5").eval_return_mean == 0.5
