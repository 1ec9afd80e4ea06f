# The learner's own thread fetches and loads each batch. Every pipeline has these keys.
name: direct
batch_size: null       # rows in a batch; null is num_envs * rollout_length
broadcast_interval: 1  # versions between sending the weights to the workers
max_lag: null          # drop rollouts more than this many versions old; null keeps all
stages: []             # your own stages, each module:name or {_target_: ..., key: value}
