# Every env preset has these keys.
id: CartPole-v1      # any Gymnasium id; module:Id-v0 imports the module first
factory: null        # module:callable that makes a PettingZoo parallel env; it replaces id
kwargs: {}           # arguments for the env
wrappers: []         # applied in order, each module:Class or {_target_: ..., key: value}
vectorization: auto  # native (the id's own vector env), python (copies in a loop), or auto
