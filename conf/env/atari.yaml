# Needs the atari extra. ale-py's vector env stacks four 84x84 grey frames. Set env.id for another game.
defaults: [cartpole, _self_]

id: ALE/Pong-v5
vectorization: native
