"""Say what `policies.load` has brought from another run, and what starts afresh."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pronk.learners.trainer import PolicyTrainer


def describe_loading(trainer: "PolicyTrainer", stored: Mapping[str, Any], source: str) -> str:
    from pronk.agents.freezing import weight_names
    from pronk.learners.modules import module_tensors

    policy = trainer.policy
    was_stored = {one: name in stored["weights"] for name, one in policy.named_parameters()}
    parts = [(name, was_stored[one]) for name, one in weight_names(policy).items()]
    for name, one in module_tensors(trainer.algorithm).items():
        parts.append((name, name in stored["modules"] and stored["modules"][name].shape == one.shape))
    names: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for name, is_loaded in parts:
        first, *rest = name.split(".")
        is_whole = all(flag == is_loaded for other, flag in parts if other.partition(".")[0] == first)
        names[is_loaded][first if is_whole else ".".join([first, *rest[:1]])] = None
    fresh = [*names[False], *(f"the {kind}' state" for kind in trainer.companions if kind == "constraints")]
    loaded = ", ".join([*names[True], "the observations' scale"])
    return f"{loaded} from {source}. Not loaded: {', '.join([*fresh, 'the optimiser'])}"
