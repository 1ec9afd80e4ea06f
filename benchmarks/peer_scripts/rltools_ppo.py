"""RLtools' PPO on Gymnasium's Pendulum: `rltools_ppo.py EPOCHS MINIBATCH`."""

import sys
from functools import partial

from rltools import PPO
from rltools_common import make_env, serve

ENVS = 64
STEPS = 32

epochs, minibatch = map(int, sys.argv[1:])
trainer = partial(
    PPO,
    make_env,
    enable_evaluation=False,
    interface_name=f"pronk_{epochs}_{minibatch}",
    N_ENVIRONMENTS=ENVS,
    ON_POLICY_RUNNER_STEPS_PER_ENV=STEPS,
    N_EPOCHS=epochs,
    BATCH_SIZE=minibatch,
    TOTAL_STEP_LIMIT=10**9,
)
serve(trainer, ENVS * STEPS, 1)
