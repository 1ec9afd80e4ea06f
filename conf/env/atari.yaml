# Needs the atari extra. The policy sees four stacked 84x84 grey frames. Set env.id for another game.
defaults: [cartpole, _self_]

id: ALE/Pong-v5
