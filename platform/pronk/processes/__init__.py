"""Run an object in another process, on this machine or on a Ray cluster, behind the one interface in `remote.py`."""
