# Each worker is a thread with its own copy of the policy.
defaults: [_base, _async, _self_]

name: local_async
device: cpu  # where the policy acts: cpu or cuda
