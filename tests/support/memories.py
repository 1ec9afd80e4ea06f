"""A user's own memories and encoders."""

import torch
from torch import nn

import pronk


class Leaky(pronk.Memory):
    def __init__(self, inputs, size, steps, rate=0.5):
        super().__init__()
        self.state_size = size
        self.rate = rate
        self.layer = nn.Linear(inputs, size)

    def step(self, x, state):
        state = state.lerp(self.layer(x).tanh(), self.rate)
        return state, state


class Stacked(pronk.Memory):
    """torch's own sequence layers, a step at a time."""

    def __init__(self, inputs, size, steps):
        super().__init__()
        self.state_size = 3 * size
        self.lstm = nn.LSTM(inputs, size)
        self.gru = nn.GRU(size, size)

    def step(self, x, state):
        hidden, cell, other = (one[None].contiguous() for one in state.chunk(3, 1))
        x, (hidden, cell) = self.lstm(x[None], (hidden, cell))
        x, other = self.gru(x, other)
        return x[0], torch.cat([hidden[0], cell[0], other[0]], 1)


class Pooled(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        first = nn.Conv2d(shapes["obs"][0], 4, 3, padding="same")
        self.layers = nn.Sequential(first, nn.GELU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1, groups=2), nn.Flatten())

    def forward(self, parts):
        return self.layers(parts["obs"])
