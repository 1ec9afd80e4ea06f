name: native
backend: auto    # compiled (each step is recorded and replayed), torch, or auto: compiled wherever it applies
threads: null    # threads per learner; null is the cores that workers leave, or 1 for a small model on torch
precision: fp32  # the learner's arithmetic: fp32, bf16 for the networks' layers, or auto: bf16 for a CNN if native
compile: false   # run the learner's encoders through torch.compile
