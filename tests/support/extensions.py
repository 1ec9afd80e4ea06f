"""Code that a user might plug in by `_target_`."""

import time

import torch
from torch import nn

from pronk import Impala


class Breaks(Impala):
    def losses(self, batch):
        time.sleep(0.05)  # long enough for the queues to fill
        if self.env_steps > 200:
            raise ZeroDivisionError("the loss broke")
        yield from super().losses(batch)


class Slow(Impala):
    def losses(self, batch):
        time.sleep(0.03)
        yield from super().losses(batch)


class Encoder(nn.Module):
    def __init__(self, shapes, width):
        super().__init__()
        self.layer = nn.Linear(shapes["obs"][0], width)

    def forward(self, parts):
        return torch.sin(self.layer(parts["obs"]))


def no_rewards(batches, value):
    for batch in batches:
        for columns in batch.columns.values():
            columns.rewards.fill_(value)
        yield batch


def hoard(batches):
    for _ in batches:
        yield next(batches)
