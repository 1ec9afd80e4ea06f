# Rollouts are cut at random from a Minari dataset, and the env only evaluates. total_steps counts the rows drawn.
defaults: [_base, _self_]

name: dataset
dataset: null  # a Minari dataset's folder, or the id of one that is on this machine
