# @package _global_
# Tic-tac-toe by self-play, until it seldom loses to a random player. Needs the pettingzoo extra.
defaults:
  - override /algo: ppo
  - override /model: mlp
  - _self_

total_steps: 100_000
env:
  factory: pettingzoo.classic.tictactoe_v3:env
algo:
  lr: [[0, 4e-3], ["${total_steps}", 0]]
  entropy_coeff: 0.2  # keeps it visiting the positions that a weak opponent leads to
model:
  activation: relu
  hidden: [128, 128]
