"""Engines: each wires a job's parts together and trains, behind the interface in `base`."""
