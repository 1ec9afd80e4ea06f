# @package _global_
# Tic-tac-toe against a league of its own snapshots, until a perfect player cannot beat it. Needs the pettingzoo extra.
defaults:
  - tictactoe_ppo
  - _self_

total_steps: 600_000
algo:
  entropy_coeff: [[0, 0.3], ["${total_steps}", 0.05]]  # at first to meet every position, and at last to take no risks
policies:
  league: [player_2]
