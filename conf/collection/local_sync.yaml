# Collect, then learn, in the learner's process. Several workers take turns.
defaults: [_base, _self_]

name: local_sync
preempt_fraction: null  # with several learners: the rest stop early once this share has finished
device: cpu             # where the policy acts: cpu or cuda
