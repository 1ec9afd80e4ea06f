"""Rejax's PPO on its own compiled CartPole: `rejax_ppo.py EPOCHS MINIBATCH`. It answers as `peers.Peer` expects."""

import sys

import jax
from answering import answer
from rejax import PPO

ENVS = 64
STEPS = 32
UPDATES = 50

epochs, minibatch = map(int, sys.argv[1:])
ppo = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    num_envs=ENVS,
    num_steps=STEPS,
    num_epochs=epochs,
    num_minibatches=ENVS * STEPS // minibatch,
    total_timesteps=ENVS * STEPS * UPDATES,
    eval_freq=ENVS * STEPS * UPDATES,
    skip_initial_evaluation=True,
    learning_rate=1e-3,
    max_grad_norm=0.5,
).replace(eval_callback=lambda *_: ())
states = [ppo.init_state(jax.random.PRNGKey(0))]
updated = jax.jit(lambda state: ppo.train(train_state=state)[0])


def train() -> int:
    states.append(jax.block_until_ready(updated(states.pop())))
    return UPDATES * ENVS * STEPS


answer(train)  # the first call's result has other types than its argument, and so is compiled for again
