"""Random networks and batches, and a learner of each on either back end."""

import copy
import dataclasses

import numpy as np
import torch
from gymnasium import spaces

from helpers import ALGOS, configure
from pronk.agents.actors.torch_actor import TorchActor
from pronk.agents.blueprint import plan
from pronk.agents.building import make_agent
from pronk.algorithms.lookup import algorithm_class
from pronk.backends.base import TorchBackend
from pronk.backends.compiled import CompiledBackend
from pronk.envs.spaces import describe
from pronk.learners.progress import Means
from pronk.learners.schemes.single import Single
from pronk.rollout import Columns

CLOSE = {"atol": 1e-5, "rtol": 1e-5}
DEFAULTS = {algo: configure(f"algo={algo}") for algo in (*ALGOS, "dqn", "sac", "td3")}
OBSERVATIONS = {
    "vector": {"x": spaces.Box(-9, 9, (5,))},
    "wide": {"x": spaces.Box(-9, 9, (131,))},
    "parts": {"x": spaces.Box(-9, 9, (2, 3)), "kind": spaces.MultiDiscrete([3, 2], start=[-1, 4])},
    "grid": {"x": spaces.Box(0, 1, (3, 4, 2), np.uint8), "kind": spaces.Discrete(3)},
    "pixels": {"x": spaces.Box(0, 255, (2, 32, 32), np.uint8), "kind": spaces.Box(-1, 1, ())},
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "many": spaces.Discrete(70),
    "several": spaces.MultiDiscrete([2, 5, 1]),
    "binary": spaces.MultiBinary(3),
    "box": spaces.Box(-1, 1, (3,)),
    "mixed": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([4, 2])]),
}


@dataclasses.dataclass
class Case:
    algo: str = "ppo"
    changes: dict = dataclasses.field(default_factory=dict)
    observation: str = "vector"
    action: str = "discrete"
    masked: bool = False
    hidden: tuple = (64, 64)
    activation: str = "tanh"
    shared: bool = False
    critic_only: bool = False
    normalize: bool = True
    shape: tuple = (8, 8)
    seed: int = 0
    layer_norm: bool = False
    model: dict = dataclasses.field(default_factory=dict)

    def settings(self):
        steady = {"lr": lambda _: 1e-3, "adam_eps": 1e-3}  # with less, Adam makes a full step of a rounding error
        phases = {"policy_iterations": 2, "aux_lr": steady["lr"]} if self.algo == "ppg" else {}
        return dataclasses.replace(DEFAULTS[self.algo].algo, **steady | phases | self.changes)

    def policy(self):
        parts, action, algo = dict(OBSERVATIONS[self.observation]), ACTIONS[self.action], self.settings()
        options = sum(describe(spaces.Dict(parts), action, "case", "action_mask", False).actions.sizes)
        parts |= {"action_mask": spaces.MultiBinary(options)} if self.masked and options else {}
        shared = self.shared if algo.shares_encoder() is None else algo.shares_encoder()
        model = dataclasses.replace(
            DEFAULTS[self.algo].model,
            encoder="mlp",
            hidden=self.hidden,
            activation=self.activation,
            shared=shared,
            layer_norm=self.layer_norm,
            normalize_observations=self.normalize,
            critic_only=("kind",) if self.critic_only and "kind" in parts and not shared else (),
        )
        model = dataclasses.replace(model, **self.model)
        described = describe(spaces.Dict(parts), action, "case", "action_mask", False)
        policy = make_agent(plan(model, described, algorithm_class(algo).make_heads(algo), algo), self.seed)
        shake(policy, self.seed)
        policy.inputs.mean.uniform_(-1, 1, generator=(generator := torch.Generator().manual_seed(self.seed)))
        policy.inputs.scale.uniform_(0.5, 1, generator=generator)
        return policy


def shake(policy, seed, size=0.2):
    generator = torch.Generator().manual_seed(seed)
    for one in policy.parameters():
        one.data += size * torch.randn(one.shape, generator=generator) / one.shape[-1] ** 0.5


def observe(policy, rng, *shape):
    obs = {}
    for part in policy.blueprint.spaces.parts:
        size = (*shape, *part.shape)
        if part.kind == "choice":
            obs[part.name] = np.reshape(part.starts, part.shape) + rng.integers(
                np.reshape(part.sizes, part.shape), size=size
            )
        elif part.kind == "mask":
            obs[part.name] = rng.random(size) < 0.7
        else:
            obs[part.name] = (
                rng.integers(256 if part.bright else 2, size=size) if part.dtype == "uint8" else rng.normal(size=size)
            )
    return {part.name: obs[part.name].astype(part.dtype) for part in policy.blueprint.spaces.parts}


def random_batch(policy, shape, seed):
    """As if a slightly different policy had played it."""
    (length, width), rng, behaviour = shape, np.random.default_rng(seed), copy.deepcopy(policy)
    shake(behaviour, seed + 1)
    obs = observe(policy, rng, length + 1, width)
    (actor := TorchActor(policy.blueprint, "cpu", False)).load(behaviour.flat_weights())
    actor.seed(seed)
    flags, state = np.zeros(width, bool), np.zeros((width, policy.blueprint.state_size), np.float32)
    acted = [actor({k: x[t] for k, x in obs.items()}, flags, state) for t in range(length)]
    terminated, truncated = rng.random((2, *shape)) < 0.1
    valid = np.vstack([~flags, ~(terminated | truncated)[:-1]])
    arrays = Columns(
        obs=obs,
        starts=np.vstack([flags, ~valid]),
        actions=np.stack([one["actions"] for one in acted]),
        rewards=(rng.normal(size=shape) * valid).astype(np.float32),
        log_probs=np.stack([one["log_probs"] for one in acted]),
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        weight=(valid * rng.uniform(0.5, 1, width)).astype(np.float32),
        state=state[None],
    )
    return arrays.map(torch.from_numpy)


class Side:
    """`alone=False` leaves each gradient to the scheme, as the compiled back end does among several learners."""

    def __init__(self, case, player=None, alone=True, kind=None, required=True):
        self.policy, self.scheme = case.policy(), Single()
        self.scheme.alone = alone
        self.algorithm = (kind or algorithm_class(case.settings()))(case.settings(), self.policy, case.seed)
        if hasattr(self.algorithm, "target"):
            shake(self.algorithm.target, case.seed + 2)
        self.scheme.adopt("p", self.algorithm, {})
        self.flat, parts = self.scheme.flat["p"], ("p", self.algorithm, self.scheme)
        self.backend = (
            CompiledBackend(*parts, player, True, None if required else lambda: None)
            if player
            else TorchBackend(*parts)
        )

    def learn(self, batch):
        means, (records, errors) = Means(), self.backend.learn(batch, torch.tensor(2.0))
        for record in records:
            for name in record.keys() - {"steps"}:
                means.add(
                    name, torch.as_tensor(record[name], dtype=torch.float64).item(), float(record["steps"]) or 1e-9
                )
        return means.take(), errors.float()
