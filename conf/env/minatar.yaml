# Needs the minatar extra. Small forms of five Atari games, on 10x10 grids. Set env.id for another game.
defaults: [cartpole, _self_]

id: MinAtar/Breakout-v1
