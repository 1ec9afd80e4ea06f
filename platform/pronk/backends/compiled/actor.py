"""Acting through a recorded forward pass, for a network with a layer or an encoder that the kernels do not have."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from pronk.backends.compiled.recorder import Recorder
from pronk.backends.compiled.recording import Recording
from pronk.backends.compiled.tape import Scratch, Tape
from pronk.kernels.acting import choose
from pronk.kernels.player import play
from pronk.networks.blueprint import Blueprint
from pronk.networks.compiled import action_space
from pronk.networks.torch_actor import TorchActor

log = logging.getLogger("pronk")

MOST_RECORDINGS = 8
TOLERANCE = 1e-3
CHECK_INTERVAL = 2_000  # steps, of which one is compared with torch. That one takes some 20 times as long


class _Forward:
    """The tape of one step of so many rows."""

    def __init__(self, recording: Recording) -> None:
        recorder = recording.recorder
        self.watch = recording.watch
        self._failed = None if recorder.failed is None else recorder.failed.numpy()
        self._outside = recorder.outside  # the tape has only their addresses
        self._tape = Tape(
            recorder.statements, recording.inputs, recording.feeding.buffer, recording.results, 1, Scratch()
        )
        self._inputs = [self._tape.array(view)[0] for view in recording.inputs]
        self._strayed, *self._outputs = map(self._tape.array, recording.results)
        self._spare = np.zeros(self._tape.result_bytes + self._tape.feed_bytes, np.uint8)
        self._steps = np.array([[self._tape.address, 0, *[self._spare.ctypes.data] * 2]])
        self._nothing = np.zeros((0, 4), np.int64)
        self._board = np.zeros(1, np.int64)
        self.steps = 0  # that it has played

    def __call__(self, given: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """None if it has gone wrong, so that torch can say how."""
        for own, array in zip(self._inputs, given, strict=True):
            own[...] = array
        play(self._steps, self._nothing, self.steps, self._board, 0)
        self.steps += 1
        return None if self._strayed or self._failed or self._tape.error else [one.copy() for one in self._outputs]


def _agree(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    return all(np.allclose(*pair, TOLERANCE, TOLERANCE, equal_nan=True) for pair in zip(ours, theirs, strict=True))


class RecordedActor(TorchActor):
    """What cannot be recorded acts on torch."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, "cpu")
        self._space = action_space(blueprint.spaces.actions, 0)
        self._scratch = np.zeros(blueprint.spaces.actions.head_shape, np.float32)
        self._forwards: dict[tuple, _Forward] = {}
        self._recordings = 0

    def load(self, weights: np.ndarray) -> None:
        super().load(weights)
        self._forwards = {key: forward for key, forward in self._forwards.items() if forward.watch.holds()}

    def __call__(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        given = [starts, state, *obs.values()]
        key = (len(starts), *obs)
        if key not in self._forwards and self._recordings < MOST_RECORDINGS:
            return self._record(key, given)
        if (forward := self._forwards.get(key)) and (outputs := forward(given)):
            if forward.steps % CHECK_INTERVAL or _agree(outputs, super().__call__(obs, starts, state)):
                return outputs[0], outputs[1]
            log.warning("A worker's compiled policy gave other numbers than torch, so that worker now acts on torch.")
        if forward:
            self._forwards.clear()
            self._recordings = MOST_RECORDINGS
        return super().__call__(obs, starts, state)

    def sample(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parameters, state = self(obs, starts, state)
        actions = np.empty(parameters.shape[:2], np.float32)
        log_probs = np.empty(len(actions), np.float32)
        noise = noise.reshape(*actions.shape, -1)
        choose(self._space, self._scratch, np.ascontiguousarray(parameters), noise, actions, log_probs)
        return actions, log_probs, state

    @torch.no_grad()
    def _record(self, key: tuple, given: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        self._recordings += 1
        recording = Recording(Recorder(self._device, lowers=True), [self._policy])
        inputs = [torch.tensor(array[None]).contiguous() for array in given]
        with recording.running(inputs, may_change=True):
            starts, state, *parts = (tensor[0] for tensor in inputs)
            outputs = self._policy.step(dict(zip(key[1:], parts, strict=True)), starts, state)
            recording.keep_outputs(dict(zip(("parameters", "state"), outputs, strict=True)))
        arrays = [output.numpy() for output in outputs]
        has_effects = recording.recorder.before or recording.recorder.generators
        if recording.settle() or recording.changes or has_effects:
            self._recordings = MOST_RECORDINGS
            return arrays[0], arrays[1]
        forward = _Forward(recording)
        played = forward(given)
        if played and _agree(played, arrays):
            self._forwards[key] = forward
            arrays = played
        return arrays[0], arrays[1]
