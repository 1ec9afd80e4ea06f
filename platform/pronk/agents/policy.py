"""The policy's network: its towers, and the heads that its algorithm asks for.

It unrolls `[T, B]` sequences for learning, and takes one step at a time for acting.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.agents.blueprint import LOG_STD_RANGE, MASKED_LOGIT, PADDED_LOGIT, Blueprint
from pronk.agents.parts.distributions import Categorical, Distribution, Gaussian, Mixed, Squashed
from pronk.agents.parts.layers import linear
from pronk.agents.parts.symlog import ActionValueHead
from pronk.agents.tower import Tower
from pronk.errors import PronkError

PIECE = 1 << 23  # This many numbers are encoded at once, where no gradient needs them all kept.


class Sequences(Protocol):
    """What a policy reads of a batch or a minibatch."""

    obs: dict[str, Tensor]
    starts: Tensor
    state: Tensor
    valid: Tensor


class Output(NamedTuple):
    dist: Distribution  # for the rows that have an action
    values: Tensor  # for every observation, so a batch has one row more of these
    features: Tensor  # [T, B, F], the actor's


class Policy(Agent):
    """The default agent: the towers that `model` describes, with the heads that its algorithm asks for."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.bf16 = False
        numbers = self.numbers
        judged = blueprint.spaces.actions.logits + numbers  # what a q tower reads of an action
        self.actor = Tower(blueprint, blueprint.actor_inputs)
        self.critic = Tower(blueprint, blueprint.spaces.inputs) if blueprint.has_critic else None
        for name, head in blueprint.heads.items():
            if head.tower == "q":
                self.add_module(f"{name}_tower", Tower(blueprint, blueprint.spaces.inputs, judged))
            kind = ActionValueHead if head.tower == "q" else nn.Linear
            layer = linear(self.tower_of(name).width, blueprint.size_of(name), head.gain, kind)
            if isinstance(layer, ActionValueHead):
                layer.symlog = self.symlog
            self.add_module(f"{name}_head", layer)
        self.log_std: nn.Parameter | None = None
        if blueprint.squashed:
            self.head(blueprint.acting_head).get_parameter("bias").data[numbers:] = blueprint.log_std
        elif numbers:
            self.log_std = nn.Parameter(torch.full((numbers,), blueprint.log_std))

    @property
    def memory_towers(self) -> list[Tower]:
        """List the towers that have a memory. Their states lie side by side in the policy's."""
        return [one for one in self.children() if isinstance(one, Tower) and one.memory is not None]

    @cached_property
    def critic_parameters(self) -> set[nn.Parameter]:  # type: ignore[override]
        """Return the parameters that a head of the critic depends on, and that no action does."""
        heads = [self.head(name) for name, head in self.blueprint.heads.items() if head.tower == "critic"]
        return {one for module in (self.critic, *heads) if module for one in module.parameters()}

    def head(self, name: str) -> nn.Module:
        if name not in self.blueprint.heads:
            heads = ", ".join(self.blueprint.heads)
            raise PronkError(f"The policy has no {name} head, only {heads}. Read them with policy.outputs(batch).")
        return getattr(self, f"{name}_head")

    def forward(self, batch: Sequences, detach_value: bool = False) -> Output:
        """Run the acting and value heads. With `detach_value`, the value's gradient stops short of a shared network."""
        parts = self.inputs(batch.obs)
        value_head = self.head("value")
        features = self._features(self.actor, parts, batch)
        if (tower := self.tower_of("value")) is self.actor:
            judged = features.detach() if detach_value else features
        else:
            judged = self._features(tower, parts, batch)
        return Output(self._dist(features, batch), value_head(judged).squeeze(-1), features)

    def dist(self, batch: Sequences) -> Distribution:
        """Return the action distribution, without computing the values."""
        return self._dist(self._in_pieces(self.actor, batch), batch)

    def values(self, batch: Sequences) -> Tensor:
        """Return the values, without computing the action distribution."""
        return self.head("value")(self._in_pieces(self.tower_of("value"), batch)).squeeze(-1)

    def outputs(self, batch: Sequences) -> dict[str, Tensor]:
        """Return every head's output for every observation, as `[T + 1, B, size]`.

        A head with an output for each discrete option gives `[T + 1, B, K, M]`, with illegal ones far below the rest.
        """
        parts = self.inputs(batch.obs)
        features = {tower: self._features(tower, parts, batch) for tower in (self.actor, self.critic) if tower}
        towers = {name: tower for name in self.blueprint.heads if (tower := self.tower_of(name)) in features}
        return {name: self._output(name, features[tower], batch.obs) for name, tower in towers.items()}

    def features(self, head: str, batch: Sequences, actions: Tensor | None = None) -> Tensor:
        """Return what a head reads, `[T, B, F]`. A head on a `q` tower needs an action for each observation."""
        sizes = self.blueprint.spaces.actions.sizes
        if actions is not None and sizes:
            one_hot = actions[..., : len(sizes), None] == torch.arange(max(sizes), device=actions.device)
            actions = torch.cat([one_hot.flatten(-2).float(), actions[..., len(sizes) :].float()], -1)
        if actions is not None and self.blueprint.action_scale != 1:
            actions = actions * self.blueprint.action_scale
        return self._features(self.tower_of(head), self.inputs(batch.obs), batch, actions)

    def initial_state(self, count: int) -> Tensor:
        size = sum(tower.memory.state_size for tower in self.memory_towers if tower.memory)
        return torch.zeros(count, size, device=self.device)

    def act(self, obs: dict[str, Tensor], state: Tensor, greedy: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        parts = self.inputs({name: x.unsqueeze(0) for name, x in obs.items()})
        # The next rollout starts from the critics' memories too.
        steps = [
            tower.step(parts, self._state_of(tower, state), self.bf16) for tower in self.memory_towers or [self.actor]
        ]
        outputs = self._acting_output(steps[0][0], obs)
        actions, log_probs = self.choose(outputs, greedy)
        state = torch.cat([after for _, after in steps], 1) if self.memory_towers else state
        return actions, state, {"log_probs": log_probs, "outputs": outputs}

    def choose(self, outputs: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        """Return the actions and their log-probabilities, from what the acting head gives as `[B, K, M]`."""
        dist = self._distribution(outputs)
        return dist.from_noise(None if greedy or self.blueprint.acting_kind == "values" else dist.noise(self.draw))

    def acting_modules(self) -> list[nn.Module]:
        if type(self) is not Policy:
            return super().acting_modules()
        parts = [self.actor, self.head(self.blueprint.acting_head), *self.memory_towers[1:]]
        return [self, *(module for part in parts for module in part.modules())]

    def compared_weights(self) -> list[Tensor]:
        """List all the weights but those of heads that only a loss reads."""
        spare = tuple(f"{name}_head." for name in self.blueprint.heads.keys() - {self.blueprint.acting_head, "value"})
        return [tensor for name, tensor in self.state_dict().items() if not name.startswith(spare)]

    def tower_of(self, head: str) -> Tower:
        if head in self.blueprint.heads and self.blueprint.heads[head].tower == "q":
            return getattr(self, f"{head}_tower")
        return self.critic if self.critic is not None and self.blueprint.heads[head].tower == "critic" else self.actor

    def _features(
        self, tower: Tower, parts: dict[str, Tensor], batch: Sequences, actions: Tensor | None = None
    ) -> Tensor:
        return tower(parts, batch.starts, self._state_of(tower, batch.state[0]), self.bf16, actions)

    def _in_pieces(self, tower: Tower, batch: Sequences) -> Tensor:
        """Return a tower's features, in pieces if the batch is large. A user's encoder may mix rows, so it sees all."""
        length = batch.starts.shape[0]
        rows = max(1, PIECE * length // max(1, sum(x.numel() for x in batch.obs.values())))
        if rows >= length or torch.is_grad_enabled() or tower.memory or not isinstance(self.blueprint.encoder, str):
            return self._features(tower, self.inputs(batch.obs), batch)
        pieces = []
        for start in range(0, length, rows):
            obs = {name: x[start : start + rows] for name, x in batch.obs.items()}
            pieces.append(tower(self.inputs(obs), batch.starts[start : start + rows], batch.state[0], self.bf16))
        return torch.cat(pieces)

    def _state_of(self, tower: Tower, state: Tensor) -> Tensor:
        if tower.memory is None:
            return state
        size = tower.memory.state_size
        return state.narrow(1, size * self.memory_towers.index(tower), size)

    def _dist(self, features: Tensor, batch: Sequences) -> Distribution:
        outputs = self._acting_output(features, batch.obs)
        steps = batch.valid.shape[0]
        return self._distribution(outputs if outputs.shape[0] == steps else outputs[:steps])

    def _distribution(self, outputs: Tensor) -> Distribution:
        actions = self.blueprint.spaces.actions
        if actions.mixed:
            choices = len(actions.sizes)
            return Mixed(torch.cat([outputs[..., :choices, :].log_softmax(-1), outputs[..., choices:, :]], -2), choices)
        if actions.discrete:
            return Categorical(outputs.log_softmax(-1))
        return Squashed(outputs) if self.blueprint.squashed else Gaussian(outputs)

    def _acting_output(self, features: Tensor, obs: dict[str, Tensor]) -> Tensor:
        actions = self.blueprint.spaces.actions
        outputs = self._output(self.blueprint.acting_head, features, obs)
        if self.blueprint.squashed:
            means, log_stds = outputs.chunk(2, -1)
            return torch.stack([means, log_stds.clamp(*LOG_STD_RANGE)], -1)
        if self.log_std is None:
            return outputs
        means = outputs[..., actions.logits :] if actions.mixed else outputs
        normals = torch.stack([means, self.log_std.clamp(*LOG_STD_RANGE).expand_as(means)], -1)
        if not actions.mixed:
            return normals
        rows = (self._masked(outputs[..., : actions.logits], obs), normals)
        width = actions.head_shape[1]
        return torch.cat([nn.functional.pad(x, (0, width - x.shape[-1]), value=PADDED_LOGIT) for x in rows], -2)

    def _output(self, head: str, features: Tensor, obs: dict[str, Tensor]) -> Tensor:
        outputs = self.head(head)(features)
        by_option = self.blueprint.heads[head].size is None and self.blueprint.spaces.actions.discrete
        return self._masked(outputs, obs) if by_option else outputs

    def _masked(self, outputs: Tensor, obs: dict[str, Tensor]) -> Tensor:
        spaces = self.blueprint.spaces
        logits = outputs.unflatten(-1, self.option_slots.shape)
        if spaces.mask:
            legal = obs[spaces.mask].flatten(outputs.dim() - 1)[..., self.option_slots]
            logits = logits.masked_fill(~legal, MASKED_LOGIT)
        if len(set(spaces.actions.sizes)) > 1:
            logits = logits.masked_fill(self.option_padding, PADDED_LOGIT)
        return logits
