# Needs the mujoco extra. Set env.id for another MuJoCo task.
defaults: [cartpole, _self_]

id: Hopper-v5
