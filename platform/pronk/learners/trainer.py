"""One policy in a learner: its network, its algorithm and its reward scaler."""

import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.agents.building import describe_agent, loose_attributes, make_agent
from pronk.agents.freezing import actor_parameters
from pronk.agents.observations import ObservationSums
from pronk.agents.parts.rewards import RewardScaler, RewardSums
from pronk.algorithms.bases.algorithm import Algorithm
from pronk.algorithms.companions.companion import Companion
from pronk.algorithms.companions.constraints import Constraints
from pronk.backends.flat_parameters import parameters_of
from pronk.compiler.functions import Compiled
from pronk.config.algo_base import AlgoSettings
from pronk.envs.info_sums import SUM
from pronk.errors import NotFinite, PronkError
from pronk.learners.attributes import SavedAttributes
from pronk.learners.interest import CostSums, Interest
from pronk.learners.modules import module_tensors
from pronk.rollout import Columns, Episodes

Sums = ObservationSums | RewardSums | CostSums
LARGEST_COST = 1e14  # The squares of larger ones, summed over a batch, would not fit in a float32.


class PolicyTrainer:
    """Keeps one policy together with its algorithm, its companions and its normalisers' statistics."""

    def __init__(
        self, name: str, policy: Agent, rewards: RewardScaler, algorithm: Algorithm[Any], interest: Interest | None
    ) -> None:
        self.offline = False  # whether it learns from a dataset alone
        self.name = name
        self.policy = policy
        self.rewards = rewards
        self.algorithm = algorithm
        self.interest = interest
        self.companions: dict[str, Companion] = {}  # by kind: `curiosity` or `constraints`
        self.is_loaded = False  # whether its first weights came from another run
        self._attributes = SavedAttributes(algorithm)
        self._weights: np.ndarray | None = None
        self._observation_sums: Compiled | None = None
        as_in_workers = make_agent(policy.blueprint) if policy.blueprint.agent else policy
        self._loose = dict(loose_attributes(as_in_workers))
        self._layouts = [(one.dtype, one.shape) for one in as_in_workers.acting_tensors()]
        self._actor_parameters = [one for one in actor_parameters(policy) if one.requires_grad]
        self._is_warming: bool | None = None
        self._first_flags = [one.requires_grad for one in parameters_of(algorithm)]
        weights = (
            one for one in policy.acting_tensors() if isinstance(one, nn.Parameter) and one.dtype == torch.float32
        )
        self._infinite = sum(int(one.isinf().sum()) for one in weights)  # They are constants, such as a mask's.

    def compile_sums(self) -> None:
        """Have tapes measure each batch for the normalisers."""
        self._observation_sums = Compiled(self.policy.inputs.sums)
        self.rewards.discounted = Compiled(self.rewards.discounted)

    def configure(self, settings: AlgoSettings) -> None:
        name = type(self.algorithm).__name__
        if (
            describe_agent(self.algorithm.make_agent(settings), name) != self.policy.blueprint.agent
            and self.policy.blueprint.agent
        ):
            raise PronkError(f"A setting that {name}.make_agent gives to the agent cannot change while the job runs.")
        self.algorithm.settings = settings
        self.rewards.use_gamma(settings.gamma)
        for companion in self.companions.values():
            companion.settings = settings

    @property
    def named_companions(self) -> dict[str, Companion]:
        """The companions, each under the name of its weights and its back end."""
        return {f"{self.name}/{kind}": one for kind, one in self.companions.items()}

    def advance(self, env_steps: int) -> None:
        """Set the schedules' clock, and hold the actor still during `algo.critic_steps`."""
        for algorithm in (self.algorithm, *self.companions.values()):
            algorithm.env_steps = env_steps
        warm_up = self.algorithm.settings.built_in("critic_steps", 0)
        if (warm_up or self._is_warming) and self._is_warming != (env_steps < warm_up):
            self._is_warming = env_steps < warm_up
            for parameter in self._actor_parameters:
                parameter.requires_grad_(not self._is_warming)

    def refresh(self) -> None:
        """Standardise by all the observations so far, unless that would change a loaded actor that is held still."""
        if not (self.is_loaded and (self._is_warming or not self._actor_parameters)):
            self.policy.inputs.refresh()

    def add_episodes(self, ended: Sequence[Episodes], progress: float) -> None:
        """Tell any constraints of the episodes that have just ended. One that never gave a key has cost nothing."""
        constraints = self.companions.get("constraints")
        if isinstance(constraints, Constraints) and (ended := [one for one in ended if len(one.lengths)]):
            costs = {
                key: np.nan_to_num(np.concatenate([one.info.get(key + SUM, 0 * one.lengths) for one in ended]))
                for key in constraints.keys
            }
            constraints.observe(costs, np.concatenate([one.lengths for one in ended]), progress, not self._is_warming)

    def algorithm_state(self) -> dict[str, Any]:
        """Return the algorithm's state, attributes and own parameters, on the CPU."""
        stated = self._attributes.stated()
        changed, constants = self._attributes.capture(stated)
        parameters = [parameter.detach().cpu() for parameter in self._own_parameters()]
        held = set(self._actor_parameters if self._is_warming else ())
        flags = zip(self._first_flags, parameters_of(self.algorithm), strict=False)
        toggled = [index for index, (first, one) in enumerate(flags) if one.requires_grad != first and one not in held]
        state = {"algorithms": stated, "attributes": changed, "constants": constants, "parameters": parameters}
        return state | {"toggled": toggled}  # These parameters have been frozen or thawed.

    def load_algorithm_state(self, state: Mapping[str, Any]) -> None:
        self._attributes.restore_constants(state["constants"])
        self._attributes.restore(state["attributes"])
        self.algorithm.load_state_dict(state["algorithms"])
        for parameter, stored in zip(self._own_parameters(), state["parameters"], strict=False):
            parameter.data.copy_(stored)
        for index in state.get("toggled", ()):
            parameters_of(self.algorithm)[index].requires_grad_(not self._first_flags[index])

    def _own_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that the algorithm trains besides the policy's."""
        of_policy = set(self.policy.parameters())
        return [parameter for parameter in parameters_of(self.algorithm) if parameter not in of_policy]

    def measure(self, columns: Columns[Tensor], sources: Sequence[Hashable]) -> Iterator[Sums]:
        """Yield what fresh columns add to the statistics. `sources` name their rollouts' runners.

        It also lowers the columns' `weight` where costs have run away, for this update and for replay.
        """
        if self.interest:
            sums, interest = self.interest.measure(columns, sources)
            yield sums
            if interest is not None:
                columns.weight = columns.weight * interest
                yield from self._sums_of(columns, sources, weighted=True)
                return
        yield from self._sums_of(columns, sources, weighted=False)

    def measure_drawn(self, columns: Columns[Tensor]) -> Iterator[Sums]:
        return self._sums_of(columns, ["drawn"], weighted=self._has_runaways)

    @property
    def _has_runaways(self) -> bool:
        return self.interest is not None and not self.interest.is_idle

    def _sums_of(self, columns: Columns[Tensor], sources: Sequence[Hashable], weighted: bool) -> Iterator[Sums]:
        rewards = self.rewards
        observed = columns.valid
        counted = None
        if weighted and self.interest:
            observed, counted = self.interest.for_normalizers(columns.weight)
        if self.policy.blueprint.normalized:
            yield self.policy.inputs.measure(columns.obs, observed, self._observation_sums)
        if rewards.mode == "scaled":
            yield rewards.measure(columns, sources, counted)

    def add(self, sums: Sums, progress: float) -> None:
        if isinstance(sums, ObservationSums):
            self.policy.inputs.add(sums)
        elif isinstance(sums, RewardSums):
            self.rewards.add(sums)
        elif self.interest and (kept := self.interest.add(sums, progress)) is not None:
            self.rewards.fade(kept)
            if self.rewards.mode == "scaled" and self._has_runaways:
                self.policy.symlog.switch_on(self.interest.active)

    def scaled(self, columns: Columns[Tensor]) -> Columns[Tensor]:
        rewards = self.rewards(columns.rewards)
        return dataclasses.replace(columns, rewards=rewards.clamp(min=-LARGEST_COST) if self._has_runaways else rewards)

    def counters(self) -> dict[str, float]:
        """Return the counters that are logged as `algo/NAME`."""
        own = {name: value for one in self.companions.values() for name, value in one.counters().items()}
        return own | (self.interest.counters() if self.interest else {}) | self.algorithm.counters()

    def weights(self) -> np.ndarray:
        """Return the flat weights for a snapshot. Until `changed`, it is the same array, which is not sent again."""
        if self._weights is None:
            if not self.policy.blueprint.is_built_in:
                self._check_agent()
            weights = self.policy.flat_weights()
            if self._count_infinite(weights) > self._infinite:
                raise NotFinite(f"the weights of policy {self.name} are not finite. Lower algo.lr.")
            self._weights = weights
        return self._weights

    def _count_infinite(self, weights: np.ndarray) -> int:
        return int(np.count_nonzero(~np.isfinite(weights[: self.policy.weight_bytes].view(np.float32))))

    def _check_agent(self) -> None:
        """Raise an error if the workers' copies would not be the learner's agent once they have its weights."""
        for tensor, (dtype, shape) in zip(self.policy.acting_tensors(), self._layouts, strict=True):
            if (tensor.dtype, tensor.shape) != (dtype, shape):
                name = next(name for name, one in self.policy.state_dict(keep_vars=True).items() if one is tensor)
                raise PronkError(
                    f"The agent's {name} began as {dtype} of shape {list(shape)}, and has become {tensor.dtype} of "
                    f"shape {list(tensor.shape)}. Give it its lasting type and shape in __init__."
                )
        for name, value in loose_attributes(self.policy) if self.policy.blueprint.agent else ():
            first = self._loose.get(name, value)
            is_cache = isinstance(value, bytes) and (first == "None" or name.rpartition(".")[2].startswith("_"))
            if first != value and not is_cache:
                raise PronkError(
                    f"The agent's attribute {name} has changed, and only parameters and buffers reach the workers. "
                    "Keep it with self.register_buffer(NAME, TENSOR), or in the algorithm."
                )

    def changed(self) -> None:
        self._weights = None

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to act, and to go on normalising."""
        return {
            "blueprint": self.policy.blueprint.to_dict(),
            "weights": self.policy.state_dict(),
            "modules": {name: one.detach() for name, one in module_tensors(self.algorithm).items()},
            "observations": self.policy.inputs.statistics(),
            "rewards": self.rewards.statistics(),
            "symlog": self.policy.symlog.knee.isfinite(),
            "offline": self.offline,
            "interest": self.interest and self.interest.statistics(),
        }


def restore(
    policy: Agent, rewards: RewardScaler, interest: Interest | None, stored: Mapping[str, Any], same_run: bool
) -> None:
    """Load a policy from `PolicyTrainer.state_dict`. Heads that were not stored keep their first weights.

    A dataset's statistics are of the env that its policy goes on in, so they are kept as a run's own are.
    """
    policy.load_weights(stored["weights"], strict=not stored["offline"])
    policy.symlog.switch_on(stored["symlog"])
    rewards.load_statistics(stored["rewards"])
    if same_run and interest:
        interest.load_statistics(stored["interest"])
    if same_run or stored["offline"]:
        policy.inputs.load_statistics(stored["observations"])
    else:
        policy.inputs.inherit()
        rewards.restart()


def named_algorithms(trainers: Collection[PolicyTrainer]) -> dict[str, Algorithm[Any]]:
    """Return the trainers' algorithms and then their companions, each under the name of its weights and back end."""
    companions = {name: companion for one in trainers for name, companion in one.named_companions.items()}
    return {one.name: one.algorithm for one in trainers} | companions
