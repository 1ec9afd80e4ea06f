"""Gymnasium: where an env or a space keeps its generator, which is None until it is seeded or first used."""

OWN_GENERATOR = "_np_random"
