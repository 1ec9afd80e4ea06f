# Pendulum without its velocity, which only a model with memory can solve.
defaults: [pendulum, _self_]

wrappers:
  - {_target_: "pronk.envs.wrappers:KeepObservations", indices: [0, 1]}
