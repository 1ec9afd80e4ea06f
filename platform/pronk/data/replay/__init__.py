"""The replay buffer, and the pipeline stages that fill it and draw from it."""
