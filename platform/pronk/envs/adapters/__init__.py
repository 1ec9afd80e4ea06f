"""Each env API that pronk takes, adapted to the vector interface of `envs/base.py`."""
