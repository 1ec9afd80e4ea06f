# Every model option has these keys. A null is chosen from the observation space.
encoder: auto                 # auto, mlp, nature_cnn, impala_cnn, grid_cnn, or {_target_: module:Class}
hidden: null                  # widths of the layers after the encoder; without images [64, 64], or [128, 128] off-policy
activation: null              # tanh, relu, elu or silu; relu with images or off-policy, else tanh
layer_norm: false             # layer normalisation after each hidden layer, before its activation
shared: null                  # one network under both actor and critic; true with images, or memory=auto on discrete actions
memory: none                  # none, auto, lstm, gru, lru, transformer, or {_target_: module:Class}
memory_size: 64               # units in the memory
memory_steps: 64              # past steps of the episode that a transformer attends to
last_action: null             # a memory also reads the last action; null is true under memory=auto
last_reward: null             # and the last reward, which a loaded policy must then be given
log_std: 0.0                  # first log deviation of Box actions, whose bounds are -1 and 1 to the policy
action_scale: 1.0             # what an action is multiplied by as it enters a critic, beside the observation
normalize_observations: true  # standardise observations with running statistics
standardize_pixels: false     # pixels too, by channel, rather than divide them by 255
sparse_features: false        # scale a feature that is often exactly 0 by its size when it is not
normalize_rewards: true       # divide rewards by the running root mean square of discounted returns
reward_limit: null            # cap on the size of a normalised reward, which undervalues rare ones; null has none
tame_runaways: true           # while costs grow without bound on most steps, learn most from the steps before they do
clip_rewards: false           # learn from each reward's sign, as is usual on Atari
channels: auto                # an image's channel axis: first, last, or auto to tell from its shape
central_critic: false         # several agents: the critic also sees the env's state(), or else all their observations
critic_only: []               # parts of the observation that the critic sees and the policy does not
freeze: []                    # patterns of the weights that do not learn, such as actor.encoder; pronk check lists them
