"""What runs a sweep's jobs: one interface over this machine, a Ray cluster and Slurm."""
