"""The fused rollout: where both the agent and the env are compiled, their steps follow each other with no Python."""

from typing import Any

import numpy as np

from pronk.collection.writer import Writer
from pronk.envs.episodes import LastInfos
from pronk.kernels.jit import compiled_form
from pronk.kernels.rollout import AFTER_ACTING, AFTER_STEPPING, BEFORE_ACTING, FAILURE, roll_out

Move = tuple[int, int, int, int, int, int]  # a row of the kernel's table


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _rows(array: np.ndarray, ahead: int = 0) -> tuple[int, int]:
    """Return the address and the stride by which step `t` finds row `t + ahead` of an array."""
    return _address(array) + ahead * array.strides[0], array.strides[0]


def _into(stage: int, target: np.ndarray, source: tuple[int, int]) -> Move:
    return stage, _address(target), 0, *source, target.nbytes


def _out_of(stage: int, source: np.ndarray, target: tuple[int, int]) -> Move:
    return stage, *target, _address(source), 0, source.nbytes


class FusedSteps:
    """The steps of a rollout that the fused kernel takes, straight into a writer's arrays."""

    def __init__(self, envs: Any, writer: Writer) -> None:
        """`envs` are `CompiledEnvs`."""
        self._envs = envs
        self._writer = writer
        self._function: Any = None
        self._fixed_moves: list[Move] = []
        flags = np.zeros((1, 1), bool)
        words = np.zeros((0, 6), np.int64)
        example = 0, words, flags[0], np.zeros(0, np.int8), flags, flags, 0, words, words.ravel(), 0, 0
        self._roll_out = compiled_form(roll_out, *example)

    def _prepare(self, function: Any) -> None:
        """List the moves whose places do not change from one rollout to the next."""
        self._function = function
        self._failures = np.zeros(len(function.failures), bool)
        self._leaves = [function.outputs[f"env.{index}"] for index in range(len(self._envs.buffers.actions))]
        pairs = [(AFTER_ACTING, *pair) for pair in zip(self._envs.buffers.actions, self._leaves, strict=True)]
        pairs += [(FAILURE, self._failures[at : at + 1], one) for at, one in enumerate(function.failures)]
        pairs.append((AFTER_ACTING, function.inputs["state"], function.outputs["state"]))
        self._fixed_moves = [_into(stage, target, (_address(source), 0)) for stage, target, source in pairs]

    def take(self, first: int, last: int, last_infos: LastInfos) -> tuple[int, float]:
        """Take as many of the steps as need no Python. Return the next step, and the seconds spent in the envs."""
        writer = self._writer
        envs = self._envs
        actor: Any = writer.actor
        function = actor.function
        if writer.exploration is not None or function is None or "env.0" not in function.outputs:
            return first, 0.0
        room = min(envs.steps_ahead(), getattr(actor, "steps_to_check", last))
        if room <= 0:
            return first, 0.0
        if function is not self._function:
            self._prepare(function)
        last = min(last, first + min(room, function.draw_ahead()))
        given = [np.empty((last - first, *one.shape), one.dtype) for one in self._leaves]
        infos = [np.empty((last - first, *one.shape)) for one in envs.buffers.info_arrays]
        moves = np.array(self._fixed_moves + self._moves(first, given, infos))
        function.inputs["state"][...] = writer.state
        for name, amounts in writer.dither.items():
            function.inputs[f"obs.{name}"][...] = amounts
        flags = self._failures, function.outputs["faults"], writer.active, writer.starts
        reached, index, status, nanoseconds = self._roll_out(
            function.lines, moves, *flags, *envs.machine_arguments(), first, last
        )
        acted = reached - first + bool(status)
        writer.state[...] = function.inputs["state"]
        function.cursor += acted
        if hasattr(actor, "steps_to_check"):
            actor.steps_to_check -= acted
        ended = ~writer.active[first + 1 : reached + 1]
        for (t, env), info in envs.after_steps([one[:acted] for one in given], ended, infos, index).items():
            last_infos[first + t, env] = info
        if status:
            actions = writer.spaces.actions.to_env(writer.chosen["actions"][reached])
            (step,) = envs.with_extras(envs.finish_step(actions, index, status)).values()
            writer.record(reached, step)
        return first + acted, nanoseconds / 1e9

    def _moves(self, first: int, given: list[np.ndarray], infos: list[np.ndarray]) -> list[Move]:
        writer = self._writer
        function = self._function
        buffers = self._envs.buffers
        step = buffers.step
        read = [(function.inputs[f"obs.{name}"], _rows(array)) for name, array in writer.obs.items()]
        read.append((function.inputs["starts"], _rows(writer.starts)))
        read += zip(function.noise, (_rows(one, function.cursor - first) for one in function.ahead), strict=True)
        chosen = [(function.outputs[name], _rows(array)) for name, array in writer.chosen.items()]
        chosen += zip(self._leaves, (_rows(one, -first) for one in given), strict=True)
        seen = [(step.obs[name], _rows(array, 1)) for name, array in writer.obs.items()]
        seen += zip(step[1:4], map(_rows, (writer.rewards, writer.terminated, writer.truncated)), strict=True)
        seen.append((step.active, _rows(writer.active, 1)))
        seen += zip(self._envs.sums.latest, map(_rows, writer.summed.values()), strict=True)
        seen += zip(buffers.info_arrays, (_rows(one, -first) for one in infos), strict=True)
        return [
            *(_into(BEFORE_ACTING, *pair) for pair in read),
            *(_out_of(AFTER_ACTING, *pair) for pair in chosen),
            *(_out_of(AFTER_STEPPING, *pair) for pair in seen),
        ]
