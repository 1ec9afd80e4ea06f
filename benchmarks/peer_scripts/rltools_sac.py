"""RLtools' SAC on Gymnasium's Pendulum, with an update at each step: `rltools_sac.py WIDTH MINIBATCH`."""

import sys
from functools import partial

from rltools import SAC
from rltools_common import make_env, serve

width, minibatch = map(int, sys.argv[1:])
trainer = partial(
    SAC,
    make_env,
    enable_evaluation=False,
    interface_name=f"pronk_{width}_{minibatch}",
    ACTOR_HIDDEN_DIM=width,
    CRITIC_HIDDEN_DIM=width,
    ACTOR_BATCH_SIZE=minibatch,
    CRITIC_BATCH_SIZE=minibatch,
    STEP_LIMIT=10**9,
    REPLAY_BUFFER_CAP=10**6,
)
serve(trainer, 1, 2 * minibatch)  # it starts to learn once it holds a minibatch
