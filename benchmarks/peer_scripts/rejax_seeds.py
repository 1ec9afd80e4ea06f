"""Rejax's PPO on its own compiled CartPole, vmapped over seeds: `rejax_seeds.py SEEDS STEPS`.

It has the network, batch, epochs and minibatch of pronk's default PPO, and does not evaluate.
"""

import sys

import jax
from rejax import PPO

seeds, steps = map(int, sys.argv[1:])
ppo = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    num_envs=64,
    num_steps=32,
    num_epochs=4,
    num_minibatches=4,
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
    learning_rate=1e-3,
    max_grad_norm=0.5,
).replace(eval_callback=lambda *_: ())
jax.block_until_ready(jax.jit(jax.vmap(ppo.train))(jax.random.split(jax.random.PRNGKey(0), seeds)))
