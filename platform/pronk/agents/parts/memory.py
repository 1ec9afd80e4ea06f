"""Memories: what a tower keeps of an episode's earlier steps. A new one is a subclass of `Memory`."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pronk.agents.parts.layers import linear, users_module
from pronk.compiler.scan import scan
from pronk.errors import Refused


class Memory(nn.Module):
    """The base class of memories. One is made with its input width, its output `size`, and `model.memory_steps`.

    Its state is `state_size` floats for each episode, which begin as zeros.
    """

    state_size: int

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map `[B, inputs]` to `[B, size]`, and return that with the next state. Workers act through this method."""
        raise NotImplementedError

    def unroll(self, x: Tensor, starts: Tensor, state: Tensor) -> Tensor:
        """Apply `step` to `[T, B]` rows, of which those that `starts` marks begin an episode. Override it for speed."""

        def step(state: Tensor, row: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
            return self.step(row, state * kept)

        return scan(step, [state], [x, carried(starts)], self.parameters())


def carried(starts: Tensor) -> Tensor:
    """Return what the state is multiplied by before each row: 0 at an episode's start, and otherwise 1."""
    return (~starts).unsqueeze(-1).float()


class Lstm(nn.LSTMCell, Memory):
    def __init__(self, inputs: int, size: int, steps: int) -> None:
        super().__init__(inputs, size)
        self.state_size = 2 * size

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = self._advance(self._from_inputs(x), *state.chunk(2, 1))
        return hidden, torch.cat([hidden, cell], 1)

    def unroll(self, x: Tensor, starts: Tensor, state: Tensor) -> Tensor:
        def step(hidden: Tensor, cell: Tensor, gates: Tensor, kept: Tensor) -> tuple[Tensor, ...]:
            hidden, cell = self._advance(gates, hidden * kept, cell * kept)
            return hidden, hidden, cell

        return scan(step, state.chunk(2, 1), [self._from_inputs(x), carried(starts)], [self.weight_hh])

    def _from_inputs(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight_ih, self.bias_ih + self.bias_hh)

    def _advance(self, gates: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        enter, keep, new, show = torch.addmm(gates, hidden, self.weight_hh.T).chunk(4, 1)
        cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
        return show.sigmoid() * cell.tanh(), cell


class Gru(nn.GRUCell, Memory):
    def __init__(self, inputs: int, size: int, steps: int) -> None:
        super().__init__(inputs, size)
        self.state_size = size

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self._advance(self._from_inputs(x), state)
        return state, state

    def unroll(self, x: Tensor, starts: Tensor, state: Tensor) -> Tensor:
        def step(state: Tensor, gates: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
            state = self._advance(gates, state * kept)
            return state, state

        return scan(step, [state], [self._from_inputs(x), carried(starts)], [self.weight_hh, self.bias_hh])

    def _from_inputs(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight_ih, self.bias_ih)

    def _advance(self, gates: Tensor, state: Tensor) -> Tensor:
        reset, keep, new = gates.chunk(3, 1)
        own_reset, own_keep, own_new = nn.functional.linear(state, self.weight_hh, self.bias_hh).chunk(3, 1)
        new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
        return new + (keep + own_keep).sigmoid() * (state - new)


class Lru(Memory):
    """A linear recurrent unit (Orvieto et al. 2023): `size` complex numbers, which turn and fade at each step.

    Nothing squashes the state, so a gradient passes back through hundreds of steps. Only the turning is done step by
    step, and the layers before and after it take a whole rollout at once.
    """

    HORIZONS = (16, 1024)  # At first, the quickest and the slowest numbers fade to 1 / e in these many steps.

    def __init__(self, inputs: int, size: int, steps: int) -> None:
        super().__init__()
        self.state_size = 2 * size
        self.log_horizon = nn.Parameter(torch.empty(size).uniform_(*map(math.log, self.HORIZONS)))
        # Many turn too slowly to matter, and so can count. The quicker ones tell how long ago something came.
        self.log_angle = nn.Parameter((math.pi * torch.linspace(0.01, 1, size) ** 3).log())
        self.enter = linear(inputs, 2 * size, 1)
        self.read = linear(2 * size, size, 1)
        self.skip = linear(inputs, size, 1)
        self.out = nn.Sequential(nn.LayerNorm(size), nn.ReLU(), linear(size, size), nn.ReLU())

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self._advance(self._from_inputs(x), state, *self._turn())
        return self._output(x, state), state

    def unroll(self, x: Tensor, starts: Tensor, state: Tensor) -> Tensor:
        turn = self._turn()

        def step(state: Tensor, entered: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
            state = self._advance(entered, state * kept, *turn)
            return state, state

        return self._output(x, scan(step, [state], [self._from_inputs(x), carried(starts)], turn))

    def _turn(self) -> tuple[Tensor, Tensor]:
        """Return the real and the imaginary part of what the state is multiplied by."""
        fade = (-(-self.log_horizon).exp()).exp()
        angle = self.log_angle.exp()
        return fade * angle.cos(), fade * angle.sin()

    def _from_inputs(self, x: Tensor) -> Tensor:
        """Scale what enters, so that noise gives a state of the same size whatever its horizon."""
        scale = (-(-2 * (-self.log_horizon).exp()).expm1()).sqrt()
        return self.enter(x) * scale.repeat(2)

    def _advance(self, entered: Tensor, state: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        real, imaginary = state.chunk(2, 1)
        return entered + torch.cat([cos * real - sin * imaginary, sin * real + cos * imaginary], 1)

    def _output(self, x: Tensor, states: Tensor) -> Tensor:
        return self.out(self.read(states) + self.skip(x))


class Transformer(Memory):
    """One block that attends to this step and to the episode's last `steps`, with a learned bias for each distance.

    The state is those steps' tokens, oldest first, and then a 1 for each that the episode has had. All the heads
    have the tokens themselves as keys and values (as in Shazeer 2019), so acting projects nothing again.
    """

    HEADS = 2
    UNSEEN = -1e9

    def __init__(self, inputs: int, size: int, steps: int) -> None:
        super().__init__()
        self.state_size = steps * (size + 1)
        self.steps = steps
        self.embed = nn.Sequential(linear(inputs, size, 1), nn.LayerNorm(size))
        self.query = linear(size, self.HEADS * size, size**-0.5)
        self.mix = linear(self.HEADS * size, size, 1)
        self.feed = nn.Sequential(nn.LayerNorm(size), linear(size, size), nn.ReLU(), linear(size, size, 1))
        self.out = nn.LayerNorm(size)
        # The first head begins by looking at the last few steps, and the last head at all alike.
        slopes = torch.linspace(1, 0, self.HEADS).unsqueeze(1)
        self.by_distance = nn.Parameter(slopes * torch.arange(-steps, 1.0))  # the farthest first

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        token = self.embed(x).unsqueeze(1)
        tokens, seen = self._append_tokens(state, token)
        output = self._attend(token, tokens, self.by_distance + self.UNSEEN * (1 - seen.unsqueeze(1)))
        return output.squeeze(1), torch.cat([tokens[:, 1:].flatten(1), seen[:, 1:]], 1)

    def unroll(self, x: Tensor, starts: Tensor, state: Tensor) -> Tensor:
        length = len(x)
        own = self.embed(x.transpose(0, 1))
        tokens, seen = self._append_tokens(state, own)
        episodes = starts.T.cumsum(1)
        of_tokens = torch.where(seen > 0, nn.functional.pad(episodes, (self.steps, 0)), -1)
        visible = of_tokens.unsqueeze(1) == episodes.unsqueeze(2)
        # Each row has the biases one place further on. So they are padded, repeated, and read in rows one shorter.
        padded = nn.functional.pad(self.by_distance, (0, length), value=self.UNSEEN)
        shifted = padded.repeat(1, length)[:, :-length].unflatten(1, (length, -1)).transpose(0, 1)
        bias = torch.where(visible.unsqueeze(2), shifted, self.UNSEEN)
        return self._attend(own, tokens, bias.flatten(1, 2)).transpose(0, 1)

    def _append_tokens(self, state: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stored tokens followed by `own` `[B, T, size]`, and which of them the episode has had."""
        stored = state[:, : -self.steps].unflatten(1, (self.steps, -1))
        return torch.cat([stored, own], 1), nn.functional.pad(state[:, -self.steps :], (0, own.shape[1]), value=1)

    def _attend(self, own: Tensor, tokens: Tensor, bias: Tensor) -> Tensor:
        """Run the block for the tokens `own`, which attend to `tokens`. `bias` is `[B, T * HEADS, tokens]`."""
        queries = self.query(own).unflatten(2, (self.HEADS, -1)).flatten(1, 2)
        found = (queries @ tokens.transpose(1, 2) + bias).softmax(-1) @ tokens
        x = own + self.mix(found.unflatten(1, (-1, self.HEADS)).flatten(2))
        return self.out(x + self.feed(x))


MEMORIES: dict[str, type[Memory]] = {"lstm": Lstm, "gru": Gru, "lru": Lru, "transformer": Transformer}


def make_memory(kind: str | Mapping[str, Any], size: int, steps: int, inputs: int) -> Memory:
    memory = (MEMORIES[kind] if isinstance(kind, str) else users_module(kind, "model.memory"))(inputs, size, steps)
    if not isinstance(memory, Memory) or not getattr(memory, "state_size", 0) > 0:
        raise Refused("model.memory must name a subclass of pronk.Memory that sets state_size to 1 or more.")
    return memory
