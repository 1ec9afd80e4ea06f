"""The reward scaler: from the rewards that the pipeline hands on to those that an algorithm learns from."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pronk.returns import sum_backwards
from pronk.rollout import Columns

Mode = Literal["raw", "sign", "scaled"]


class RewardSums(NamedTuple):
    """The sums of the returns in some valid rows, in float64."""

    gamma: float
    rows: Tensor
    squares: Tensor  # of each row's discounted return since its episode began


def _discounted(given: dict[str, Tensor]) -> dict[str, Tensor]:
    """Sum the squares of each row's discounted return since its episode began, which goes on from `before`."""
    valid = given["valid"]
    counted = given["counted"].double()
    decays = torch.where(valid, given["gamma"], 1).masked_fill(given["starts"][:-1], 0)
    terms = (given["rewards"] * valid).double()
    terms[0] += decays[0] * given["before"]
    returns = sum_backwards(terms.flip(0), decays.flip(0)).flip(0)
    return {"rows": counted.sum(), "squares": (returns.square() * counted).sum(), "last": returns[-1]}


class RewardScaler:
    """A scaler that divides rewards by the discounted return's root mean square, so a critic's targets are near 1.

    It works in the learner, after the pipeline's stages, so it measures the very rewards that it scales.
    """

    def __init__(self, mode: Mode, gamma: float, device: torch.device, limit: float | None = None) -> None:
        self.mode = mode
        self.gamma = gamma
        self._limit = limit  # the largest size of a scaled reward
        self.count, self.squares = (torch.zeros((), dtype=torch.float64, device=device) for _ in range(2))
        self.scale = torch.ones_like(self.count)  # the unit of scaled rewards, and so of values
        self._returns: dict[Hashable, Tensor] = {}  # where each source's last rollout left off
        # A compiled form may replace it.
        self.discounted: Callable[[dict[str, Tensor]], Mapping[str, Tensor]] = _discounted

    def __call__(self, rewards: Tensor) -> Tensor:
        if self.mode == "scaled":
            scaled = rewards / self.scale
            return scaled if self._limit is None else scaled.clamp_(-self._limit, self._limit)
        return rewards.sign() if self.mode == "sign" else rewards

    def measure(
        self, columns: Columns[Tensor], sources: Sequence[Hashable], weight: Tensor | None = None
    ) -> RewardSums:
        """Sum the squared returns of rollouts side by side. Each continues the last rollout from the same source."""
        width = columns.valid.shape[1] // len(sources)
        if len(set(sources)) < len(sources):  # One rollout carries on from another beside it.
            places = [slice(width * at, width * (at + 1)) for at in range(len(sources))]
            each = [
                self.measure(
                    columns.map(operator.itemgetter((slice(None), place))),
                    [source],
                    None if weight is None else weight[:, place],
                )
                for place, source in zip(places, sources, strict=True)
            ]
            _, rows, squares = zip(*each, strict=True)
            return RewardSums(self.gamma, torch.stack(rows).sum(), torch.stack(squares).sum())
        zeros = self.count.new_zeros(width)
        before = [own if len(own := self._returns.get(one, zeros)) == width else zeros for one in sources]
        given = {name: getattr(columns, name) for name in ("rewards", "valid", "starts")}
        given["before"] = before[0] if len(before) == 1 else torch.cat(before)
        given["counted"] = columns.valid if weight is None else weight
        given["gamma"] = self.count.new_full((), self.gamma)
        sums = self.discounted(given)
        self._returns.update(zip(sources, sums["last"].tensor_split(len(sources)), strict=True))
        return RewardSums(self.gamma, sums["rows"], sums["squares"])

    def add(self, sums: RewardSums) -> None:
        if sums.gamma == self.gamma:  # The sums may have been measured just before a change.
            self.count += sums.rows.to(self.count.device)
            self.squares += sums.squares.to(self.count.device)
            self.scale = torch.where(self.squares > 0, (self.squares / self.count).sqrt(), self.scale)

    def fade(self, kept: Tensor) -> None:
        """Scale the weight of all that has been measured so far by `kept`."""
        self.count *= kept
        self.squares *= kept

    def use_gamma(self, gamma: float) -> None:
        if gamma != self.gamma:
            self.gamma = gamma
            self.restart()

    def restart(self) -> None:
        """Forget returns of another task or discount. The scale stays until there is a new one."""
        self.count.zero_()
        self.squares.zero_()
        self._returns.clear()

    def statistics(self) -> dict[str, Any]:
        return {"gamma": self.gamma, "count": self.count, "squares": self.squares, "scale": self.scale}

    def load_statistics(self, stored: Mapping[str, Any]) -> None:
        for name in ("count", "squares", "scale"):
            getattr(self, name).copy_(stored[name])
        if stored["gamma"] != self.gamma:
            self.restart()
