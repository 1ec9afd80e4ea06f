"""The compiler: a torch function in, a guarded tape out. It knows nothing of reinforcement learning."""
