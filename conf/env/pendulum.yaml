# Swing a pendulum up, with a continuous torque.
defaults: [cartpole, _self_]

id: Pendulum-v1
