name: native
threads: null    # torch threads per learner; null is 1 for a small model, else the cores that workers leave
precision: fp32  # the learner's arithmetic: fp32, or bf16 for the networks' layers
compile: false   # run the learner's encoders through torch.compile
