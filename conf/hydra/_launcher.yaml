# Lets a sweep choose hydra/launcher=submitit_slurm or submitit_local. With none, pronk runs the jobs itself.
defaults:
  - launcher: null
