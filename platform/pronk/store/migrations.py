"""Bring a checkpoint of any earlier format up to the current one, in memory. The file itself is left alone."""

from typing import Any

import torch

FORMAT = 2  # of checkpoints and policy files


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    if state["format"] == 1:
        for name, policy in state["policies"].items():
            _name_statistics(policy)
            _place_channels(policy)
            _list_heads(policy, [learner["algorithms"][name] for learner in state.get("learners", ())])
    return state | {"format": FORMAT}


def _name_statistics(policy: dict[str, Any]) -> None:
    """Format 1 has one array: the steps, their squared returns, the observations' sums and then their squares."""
    sums = policy.pop("sums")
    count, returns, (total, squares) = sums[0], sums[1], sums[2:].tensor_split(2)
    inherited = torch.zeros(len(total), dtype=torch.bool)
    policy["observations"] = {"count": count, "total": total, "squares": squares, "inherited": inherited}
    scale = (returns / count).sqrt() if returns > 0 else torch.ones_like(count)
    policy["rewards"] = {"gamma": None, "count": count, "squares": returns, "scale": scale}


def _place_channels(policy: dict[str, Any]) -> None:
    """Format 1 tells an image's channels from its shape: the axis that is not part of a square, or the shorter end."""
    for part in policy["blueprint"]["spaces"]["parts"]:
        if part["kind"] in ("pixels", "grid") and len(part["shape"]) == 3:
            first, middle, last = part["shape"]
            part["channels_first"] = first != middle and (middle == last or first < last)


def _list_heads(policy: dict[str, Any], algorithms: list[dict[str, Any]]) -> None:
    """Format 1 always has two heads, and keeps PPG's third with the algorithm: its weights, and then its bias."""
    heads: dict[str, Any] = {"action": {"gain": 0.01, "acts": True}, "value": {"size": 1, "tower": "critic"}}
    policy["blueprint"]["heads"] = heads
    if algorithms and "aux_phases" in algorithms[0] and len(head := algorithms[0].get("aux_head", ())):
        policy["weights"] |= {"aux_head.weight": head[None, :-1], "aux_head.bias": head[-1:]}
        heads["aux"] = {"size": 1, "gain": 0.0}
