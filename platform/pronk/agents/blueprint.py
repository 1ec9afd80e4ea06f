"""Everything that fixes a policy's shape. It is stored with the weights, and needs no torch."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pronk.agents.parts.feedback import CHOICES, NUMBERS, with_feedback
from pronk.agents.parts.images import with_images
from pronk.compiler.program import Constant
from pronk.config.algo_base import AlgoSettings
from pronk.config.sections import ModelSettings
from pronk.envs.actions import Actions
from pronk.envs.spaces import Part, Spaces
from pronk.errors import Refused, suggest
from pronk.system.plugins import bind
from pronk.text.redaction import redacted

OBSERVATION_CLIP = 10.0  # standard deviations
FINEST = 1e-10  # It is above float64's rounding of numbers near 1, and below any sensor's unit.
LOG_STD_RANGE = (-10.0, 2.0)
MASKED_LOGIT = -1e9
PADDED_LOGIT = -2e9  # It is lower still, so that padding loses even when every action is masked.
NATURE_SMALLEST = 36  # pixels a side that the Nature CNN's three strides need
HEAD_WIDTHS = {"nature_cnn": (512,), "impala_cnn": (256,), "grid_cnn": (128,)}
# A blueprint has these keys of `model` under the same names.
MODEL_KEYS = (
    "encoder", "hidden", "activation", "shared", "memory", "memory_size", "memory_steps", "log_std",
    "standardize_pixels", "layer_norm", "sparse_features", "action_scale",
)  # fmt: skip


@dataclass(frozen=True)
class Head:
    """A linear layer on the features of the actor or of the critic."""

    size: int | None = None  # the width of its output; None is one for each discrete option, or each number of a Box
    tower: Literal["actor", "critic", "q"] = "actor"  # `q` is a network of the head's own, which reads an action too.
    gain: float = 1.0  # the scale of its initial weights
    acts: bool = False  # Actions come from this head. A greedy policy takes its largest output, or its mean.
    # The acting head has a kind. `values` are never sampled. `squashed` has a mean and a log deviation for each number
    # of a Box, and the action is the tanh of what they give. `bounded` is squashed where it can be, or else plain.
    kind: Literal["plain", "values", "squashed", "bounded"] = "plain"

    def suited_to(self, actions: Actions) -> "Head":
        if self.kind != "bounded":
            return self
        return dataclasses.replace(self, kind="plain" if actions.sizes or not actions.bounded.all() else "squashed")


@dataclass(frozen=True)
class Blueprint(Constant):
    spaces: Spaces
    encoder: str | dict[str, Any]
    hidden: tuple[int, ...]
    activation: str
    shared: bool
    memory: str | dict[str, Any]
    memory_size: int
    log_std: float
    normalize: bool
    heads: dict[str, Head]
    critic_only: tuple[str, ...] = ()  # names of parts
    standardize_pixels: bool = False
    layer_norm: bool = False
    memory_steps: int = 64
    sparse_features: bool = False
    action_scale: float = 1.0
    finest: float = dataclasses.field(default=1e-4, compare=False)  # the least deviation that a feature is divided by
    agent: dict[str, Any] | None = None  # the `_target_` and the arguments of an algorithm's own agent

    @cached_property
    def agent_maker(self) -> Callable[["Blueprint"], Any]:
        """Return what builds the agent. It is pickled with the blueprint, so workers get a script's own class."""
        return bind(self.agent or {}, "The policy's agent")

    @cached_property
    def actor_inputs(self) -> tuple[Part, ...]:
        return tuple(part for part in self.spaces.inputs if part.name not in self.critic_only)

    @cached_property
    def acting_parts(self) -> tuple[Part, ...]:
        """List what a trained policy is given to act by. It keeps its last action itself, in its carried state."""
        own = {part.name for part in self.spaces.fed_back} & {CHOICES, NUMBERS}
        return tuple(part for part in self.spaces.parts if part.name not in (*self.critic_only, *own))

    @cached_property
    def carried_size(self) -> int:
        """Count the numbers that a trained policy carries from step to step: its state, and then any last action."""
        return self.state_size + sum(part.shape[0] for part in self.spaces.fed_back if part not in self.acting_parts)

    @cached_property
    def acting_head(self) -> str:
        return next(name for name, head in self.heads.items() if head.acts)

    @cached_property
    def acting_kind(self) -> str:
        return self.heads[self.acting_head].kind

    @cached_property
    def squashed(self) -> bool:
        return self.acting_kind == "squashed"

    def size_of(self, head: str) -> int:
        actions = self.spaces.actions
        numbers = 2 if self.heads[head].kind == "squashed" else 1
        return self.heads[head].size or actions.logits + numbers * len(actions.low)

    @cached_property
    def has_critic(self) -> bool:
        """Say whether the critic has a network of its own."""
        return not self.shared and any(head.tower == "critic" for head in self.heads.values())

    @property
    def is_built_in(self) -> bool:
        """Say whether the agent has none of the user's code in it."""
        return self.agent is None and isinstance(self.encoder, str) and isinstance(self.memory, str)

    @property
    def may_convolve(self) -> bool:
        return self.encoder != "mlp" and any(part.is_image for part in self.spaces.inputs)

    @property
    def dense_weights(self) -> int:
        """Estimate how many weights an actor and a critic have as MLPs, without building them."""
        widths = (sum(math.prod(part.encoded_shape) for part in self.spaces.inputs), *self.hidden)
        remembering = 4 * self.memory_size * (widths[-1] + self.memory_size) * (self.memory != "none")
        return 2 * (sum(a * b for a, b in itertools.pairwise(widths)) + remembering)

    @property
    def memory_plan(self) -> tuple[str | dict[str, Any], int, int]:
        return self.memory, self.memory_size, self.memory_steps

    @property
    def towers(self) -> int:
        return 1 + self.has_critic + sum(head.tower == "q" for head in self.heads.values())

    @cached_property
    def state_size(self) -> int:
        if self.memory == "none" and self.agent is None:
            return 0
        import torch

        from pronk.agents.parts.memory import make_memory

        with torch.random.fork_rng(devices=[]):
            if self.agent is None:  # A memory's state may not depend on the width of its inputs.
                return self.towers * make_memory(*self.memory_plan, 1).state_size
            state = self.agent_maker(self).initial_state(2)
        if getattr(state, "ndim", 0) != 2 or len(state) != 2 or state.dtype != torch.float32:
            raise Refused("An agent's initial_state(count) must return one float32 tensor of shape [count, H].")
        return state.shape[1]

    @property
    def state_name(self) -> str:
        """Return an exported model's name for its memory, which must differ from those of the observation's parts."""
        return "memory_state" if any(part.name == "state" for part in self.spaces.parts) else "state"

    @property
    def output_names(self) -> list[str]:
        """List the names of an exported model's outputs."""
        return [name for name, _, _ in self.spaces.actions.places] + ["next_state"] * bool(self.state_size)

    @property
    def input_names(self) -> list[str]:
        """List the names of an exported model's inputs. A part with an output's name gets `obs.` in front."""
        names = [f"obs.{part.name}" if part.name in self.output_names else part.name for part in self.acting_parts]
        return names + [self.state_name] * bool(self.state_size)

    @cached_property
    def normalized(self) -> dict[str, slice]:
        """Return where each standardised part has its statistics: one for each feature, or each channel."""
        places = {}
        end = 0
        for part in self.spaces.inputs:
            if self.normalize and (part.kind in ("vector", "grid") or (part.is_image and self.standardize_pixels)):
                places[part.name] = slice(end, end := end + part.encoded_shape[0])
        return places

    @property
    def normalized_size(self) -> int:
        return max((place.stop for place in self.normalized.values()), default=0)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"encoder": redacted(self.encoder), "memory": redacted(self.memory)}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Blueprint":
        heads = {name: Head(**head) for name, head in stored["heads"].items()}
        return Blueprint(**{**stored, "spaces": Spaces.from_dict(stored["spaces"]), "heads": heads})

    def with_heads(self, heads: Mapping[str, Head], policy: str, only: bool = False) -> "Blueprint":
        """Return a saved policy's blueprint with the heads added that its new algorithm needs and it lacks.

        With `only`, the blueprint loses any other heads.
        """
        fitted = {}
        for name, head in heads.items():
            own = self.heads.get(name, dataclasses.replace(head, acts=False))
            # An algorithm that only samples and weighs actions can do so through tanh, or without.
            either = head.kind in ("plain", "bounded") and own.kind != "values"
            fitted[name] = dataclasses.replace(head, kind=own.kind) if either else head
            if dataclasses.replace(own, gain=head.gain) != fitted[name]:
                raise Refused(
                    f"The saved policy {policy} has the heads {', '.join(self.heads)}, and none fits this "
                    f"algorithm's head {name}. Use the algorithm that trained it"
                    + ("." if self.acting_kind == "values" else ", or algo=ppo.")
                )
        return dataclasses.replace(self, heads=fitted if only else self.heads | fitted)


def check_heads(heads: Mapping[str, Head], algorithm: str, actions: Actions) -> None:
    if not all(isinstance(head, Head) and name.isidentifier() for name, head in heads.items()):
        raise Refused(f"{algorithm}.make_heads must map names such as q to pronk.Head objects.")
    if [(head.size, head.tower) for head in heads.values() if head.acts] != [(None, "actor")]:
        raise Refused(f"{algorithm}.make_heads must give one head that acts, written pronk.Head(acts=True).")
    for name, head in heads.items():
        if head.tower not in ("actor", "critic", "q") or not (head.size is None or head.size > 0):
            raise Refused(f"{algorithm}'s head {name} needs a size of 1 or more, and the tower actor, critic or q.")
        if head.kind == "values" and not actions.discrete:
            other = "ppo" if actions.mixed else "sac"
            raise Refused(f"{algorithm} needs discrete actions, and the env has a Box of them. Set algo={other}.")
        if head.kind == "squashed" and actions.sizes:
            other = "ppo" if actions.mixed else "dqn"
            raise Refused(f"{algorithm} needs a Box of actions, and the env has discrete ones. Set algo={other}.")
        if head.kind == "squashed" and not actions.bounded.all():
            raise Refused(f"{algorithm} needs finite bounds on every action. Give the env's Box some, or set algo=ppo.")


def plan(model: ModelSettings, spaces: Spaces, heads: Mapping[str, Head], algo: AlgoSettings) -> Blueprint:
    """Fill in what `model` leaves to be chosen from the spaces and by the algorithm."""
    own = tuple(part for part in spaces.parts if model.central_critic or not part.is_central)
    spaces = with_images(Spaces(own, spaces.actions), model)
    shared = algo.shares_encoder()
    widths, activation = algo.usual_mlp
    sides = [min(part.encoded_shape[1:]) for part in spaces.inputs if part.is_image]
    encoder = model.encoder
    if encoder == "auto":
        encoder = "mlp" if not sides else "nature_cnn" if min(sides) >= NATURE_SMALLEST else "grid_cnn"
    convolves = isinstance(encoder, str) and encoder != "mlp"
    if convolves and not sides:
        raise Refused(f"model.encoder={encoder} needs an image, and the observation has none. Set model=auto.")
    if encoder == "nature_cnn" and min(sides) < NATURE_SMALLEST:
        raise Refused(f"nature_cnn needs images of {NATURE_SMALLEST} pixels a side. Set model=grid_cnn.")
    usual_hidden = HEAD_WIDTHS.get(encoder, widths) if isinstance(encoder, str) else ()
    central = tuple(part.name for part in spaces.parts if part.is_central)
    critic_only = _critic_only(model.critic_only, spaces) + central
    is_costly = convolves or (model.memory == "auto" and spaces.actions.discrete)
    usually_shared = is_costly and not critic_only if shared is None else shared
    if critic_only and (model.shared or usually_shared or all(head.tower == "actor" for head in heads.values())):
        mend = "model.shared=false" if model.shared else "an algorithm or architecture that has one"
        key = "central_critic" if central else "critic_only"
        raise Refused(f"model.{key} needs a critic with a network of its own. Use {mend}.")
    return Blueprint(
        spaces=with_feedback(spaces, model),
        encoder=encoder,
        hidden=usual_hidden if model.hidden is None else model.hidden,
        activation=model.activation or ("relu" if convolves else activation),
        shared=usually_shared if model.shared is None else model.shared,
        memory=model.memory_kind,
        memory_size=model.memory_size,
        log_std=model.log_std,
        normalize=model.normalize_observations,
        heads={name: head.suited_to(spaces.actions) for name, head in heads.items()},
        critic_only=critic_only,
        standardize_pixels=model.standardize_pixels,
        layer_norm=model.layer_norm,
        memory_steps=model.memory_steps,
        sparse_features=model.sparse_features,
        action_scale=model.action_scale,
        finest=FINEST,
    )


def _critic_only(wanted: tuple[str, ...], spaces: Spaces) -> tuple[str, ...]:
    """Return the parts that `model.critic_only` names. The name of a Dict or Tuple stands for all that is in it."""
    names = [part.name for part in spaces.inputs if not part.is_central]
    found = {one: [name for name in names if f"{name}.".startswith(f"{one}.")] for one in wanted}
    if missing := [one for one in wanted if not found[one]]:
        raise Refused(
            f"model.critic_only names {missing[0]}, but the observation has only {', '.join(names)}."
            f"{suggest(missing[0], names)}"
        )
    hidden = tuple(name for name in names if any(name in each for each in found.values()))
    if len(hidden) == len(names):
        raise Refused(
            "model.critic_only leaves the policy nothing to see. Give the env a Dict observation with more parts."
        )
    return hidden
