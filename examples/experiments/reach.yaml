defaults:
  - override /algo: ppo
  - _self_

total_steps: 80_000
env:
  id: reach:Reach
  kwargs: {max_episode_steps: 25}
  info: [gap]
  schedule:
    distance: [[0, 0.2], [50_000, 1.0]]  # near goals first, since only reaching one pays
model:
  critic_only: [wind]
eval:
  episodes: 100
  variants:
    hard: {kwargs: {distance: 1.8, gust: 0.06}}
