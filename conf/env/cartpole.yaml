# Every env preset has these keys.
id: CartPole-v1      # a Gymnasium id; module:Id-v0 imports the module first; module:Name is a class or function
factory: null        # module:callable that makes a PettingZoo env, parallel or turn-based, or a batched env; it replaces id
kwargs: {}           # arguments for the env
wrappers: []         # applied in order, each module:Class or {_target_: ..., key: value}
vectorization: auto  # native (the id's own vector env), python (copies in a loop), auto, envpool (its C++ form), or batched (one env on torch tensors)
compile: auto        # run a Python env's own code as machine code: auto (if it can be, from 10,000 steps), true (or refuse the job) or false
mask_key: null       # the observation key, info key or method that gives the action mask; null is action_mask
find_masks: true     # look for a mask in info and in action_masks() too, not only in the observation
strict: true         # stop at a Box far past its bounds, and refuse wrappers that keep running statistics
preprocess: true     # Atari: four stacked 84x84 grey frames; false is the emulator's raw frames
info: []             # keys of an episode's last info, logged as episode/KEY_mean and eval/KEY_mean
sums: []             # numbers in each step's info, kept as batch.extras[KEY] and logged as episode/KEY_sum
schedule: {}         # a curriculum: attribute of the training envs to its value (schedule)
