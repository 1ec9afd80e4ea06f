# Each worker is a process, and each batch takes a rollout from every one. On a cluster it is a Ray actor.
defaults: [_base, _ray, _self_]

name: ray_sync
preempt_fraction: null  # the rest stop early once this share of workers has finished; 0.6 is usual
