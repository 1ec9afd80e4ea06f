"""sb3-contrib's RecurrentPPO on CartPole: `contrib_ppo.py lstm THREADS`. Its 64x64 layers come after its LSTMs."""

import sys

import torch
from answering import answer
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

ENVS = 64
STEPS = 32

torch.set_num_threads(int(sys.argv[2]))
ppo = RecurrentPPO(
    "MlpLstmPolicy",
    make_vec_env("CartPole-v1", ENVS, 0),
    n_steps=STEPS,
    n_epochs=4,
    batch_size=512,
    policy_kwargs={"lstm_hidden_size": 64},
    device="cpu",
)


def train() -> int:
    ppo.learn(ENVS * STEPS, reset_num_timesteps=False)
    return ENVS * STEPS


answer(train)
