# The keys of every scheme with several learners.
count: 2         # learners, each with its own workers and pipeline
compress: false  # send gradients as 8-bit numbers, carrying the rounding error forward
max_restarts: 1  # times that the group restarts from the last checkpoint after losing a learner
