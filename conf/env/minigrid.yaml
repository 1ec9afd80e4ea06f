# Needs the minigrid extra. The agent sees a one-hot grid, and not the mission's text.
defaults: [cartpole, _self_]

id: MiniGrid-DoorKey-5x5-v0
wrappers: ["pronk.envs.wrappers:OneHotMiniGrid"]
