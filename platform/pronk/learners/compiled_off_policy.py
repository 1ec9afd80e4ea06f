"""The compiled back end of DQN and SAC: one kernel call makes all the updates of a drawn batch.

Like `compiled.py`, it works in place on torch's weights, Adam's moments and the target network.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pronk.algorithms.minibatch import Rows
from pronk.algorithms.off_policy import OffPolicy, Transitions
from pronk.errors import PronkError
from pronk.kernels import dqn, sac
from pronk.kernels.distributions import IN_HEAD
from pronk.kernels.network import CHUNK, aligned, width_of
from pronk.kernels.off_policy import WHOLE, Group, Networks, Observed, Replayed
from pronk.learners.backend import Learned, totals
from pronk.learners.compiled import WORTH_SHARING, adam_of, means_over_steps
from pronk.learners.helpers import Helpers
from pronk.learners.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme
from pronk.learners.workspace import LOST_SHAPE, as_array, blank_rows, layers_of
from pronk.policy.compiled import Inputs, action_space, network_for
from pronk.rollout import Columns


class CompiledOffPolicy:
    METRICS: ClassVar[tuple[str, ...]]  # that its kernel fills in
    STAGES: ClassVar[dict[int, tuple[str, ...]]]  # each `only` of its kernel, and the groups whose gradients that gives

    def __init__(self, policy: str, algorithm: OffPolicy[Any], scheme: Scheme, helpers: Helpers) -> None:
        self._policy, self._algorithm, self._scheme, self._flat = policy, algorithm, scheme, scheme.flat[policy]
        self._blueprint = blueprint = algorithm.policy.blueprint
        self._inputs, self._layers = Inputs(blueprint, blueprint.spaces.inputs), layers_of(algorithm.policy)[0]
        self._features = self._inputs.features(blueprint.actor_inputs), self._inputs.features(blueprint.spaces.inputs)
        self._space = action_space(blueprint.spaces.actions, IN_HEAD)
        self._target = torch.from_numpy(aligned(len(self._flat.weights)))
        for own, online in zip(algorithm.target.parameters(), algorithm.policy.parameters(), strict=True):
            own.data = self._target.as_strided(online.shape, online.stride(), online.storage_offset()).copy_(own)
        self._helpers, self._size = helpers, 0
        nothing = self._replayed(Transitions(*[blank_rows(blueprint)] * 2))
        self._run(nothing, np.zeros((1, len(self.METRICS))), 0, 0, WHOLE)  # so that it is compiled now

    def _run(self, replayed: Replayed, metrics: np.ndarray, first: int, last: int, only: int) -> None:
        raise NotImplementedError

    def learn(self, columns: Columns[Tensor], value_unit: Tensor) -> Learned:
        algorithm, normalizer = self._algorithm, self._algorithm.policy.inputs
        self._inputs.standardize_by(normalizer.mean.numpy(), normalizer.scale.numpy())
        replayed = self._replayed(algorithm.transitions(columns))
        metrics = np.zeros((-(-len(replayed.valid) // replayed.size), len(self.METRICS)))
        if self._scheme.alone:
            self._run(replayed, metrics, 0, len(metrics), WHOLE)
            algorithm.updates += len(metrics)
        else:
            self._run_with_others(replayed, metrics)
        record = dict(zip(self.METRICS, means_over_steps(metrics), strict=True))
        record["value_mean"] *= float(value_unit)
        return Learned([record], torch.from_numpy(replayed.errors))

    def _run_with_others(self, replayed: Replayed, metrics: np.ndarray) -> None:
        """The scheme takes each step."""
        for update, terms in enumerate(metrics):
            for only, groups in self.STAGES.items():
                self._run(replayed, metrics, update, update + 1, only)
                for group in groups:
                    gradient, step = (
                        self._flat.gradient[self._flat.place(group)],
                        StepSettings.of(self._algorithm, group),
                    )
                    _, norm = totals(group, None, None)
                    steps = torch.tensor(int(terms[0]))
                    terms[self.METRICS.index(norm)] = self._scheme.step(self._policy, gradient, steps, step)
            self._algorithm.end_update()

    def _replayed(self, steps: Transitions) -> Replayed:
        rows, choices = steps.rows, self._blueprint.spaces.actions.head_shape[0]
        count = rows.valid.numel()

        def flat(own: Rows, name: str, *shape: int) -> np.ndarray:
            return as_array(own.data.get(name, torch.zeros(count, *shape)), np.float32, count, *shape)

        def observed(own: Rows) -> Observed:
            obs = {name: tensor.numpy(force=True) for name, tensor in own.obs.items()}
            if (raw := self._inputs.raw(obs, count)).shape[1] != len(self._features[1].columns):
                raise PronkError(LOST_SHAPE)
            return Observed(raw, self._inputs.masks(obs, count), flat(own, "noise", choices * ("noise" in own.data)))

        return Replayed(
            self._algorithm.settings.minibatch_size,
            observed(rows),
            observed(steps.later),
            flat(rows, "actions", choices),
            flat(rows, "sums"),
            flat(rows, "discounts"),
            as_array(rows.valid, bool, count),
            as_array(rows.weight, np.float32, count),
            np.zeros(count, np.float32),
        )

    def _networks(self, size: int) -> tuple[Networks, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """With room for a minibatch of that size: an action and two numbers for each row."""
        if size > self._size:
            weights = self._flat.weights.numpy(), self._target.numpy()
            self._online, self._follower = (network_for(self._blueprint, self._layers, one, size) for one in weights)
            self._scratch, self._size = aligned(CHUNK * width_of(self._online.layers)), size
            self._room = aligned(size, self._blueprint.spaces.actions.head_shape[0]), aligned(size), aligned(size)
        algorithm, depth, gradient = self._algorithm, len(self._blueprint.hidden), self._flat.gradient.numpy()
        following = algorithm.updates, algorithm.settings.target_period, algorithm.settings.target_rate
        return Networks(self._online, self._follower, depth, self._scratch, gradient, *following), self._room

    def _group(self, name: str) -> Group:
        place = self._flat.place(name)
        assert isinstance(place, slice)
        return Group(
            adam_of(self._scheme, self._policy, StepSettings.of(self._algorithm, name)), place.start, place.stop
        )


class CompiledDqn(CompiledOffPolicy):
    METRICS = dqn.METRICS
    STAGES: ClassVar = {0: ("main",)}

    def _run(self, replayed: Replayed, metrics: np.ndarray, first: int, last: int, only: int) -> None:
        settings, (networks, room) = self._algorithm.settings, self._networks(replayed.size)
        delta = settings.huber_delta or math.inf
        model = networks, self._features[0], self._space, self._group("main"), settings.double, delta
        dqn.learn(*model, replayed, room, metrics, first, last, only)


class CompiledSac(CompiledOffPolicy):
    METRICS = sac.METRICS
    STAGES: ClassVar = {sac.OF_CRITICS: ("critic",), sac.OF_ACTOR: ("main", "temperature")}

    def _run(self, replayed: Replayed, metrics: np.ndarray, first: int, last: int, only: int) -> None:
        settings, (networks, room) = self._algorithm.settings, self._networks(replayed.size)
        groups = self._group("main"), self._group("critic"), self._group("temperature")
        entropy = settings.temperature, settings.target_entropy * self._space.numbers
        model = sac.Model(networks, self._features, self._space, *groups, *entropy, *room, np.zeros(1, int))
        most = 2 if (last - first) * replayed.size * len(self._target) >= WORTH_SHARING else 1
        self._helpers.run(lambda crew: sac.learn(model, replayed, metrics, crew, first, last, only), most)
