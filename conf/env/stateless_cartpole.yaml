# CartPole without its two velocities, which only a model with memory can solve.
defaults: [cartpole, _self_]

id: CartPole-v1
wrappers:
  - {_target_: "pronk.envs.wrappers:KeepObservations", indices: [0, 2]}
