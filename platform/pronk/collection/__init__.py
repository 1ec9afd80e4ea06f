"""Collection: the runner that steps envs, the workers that it runs in, and which version each rollout uses."""
