# Needs the box2d extra. Set env.id for another Box2D task.
defaults: [cartpole, _self_]

id: LunarLander-v3
