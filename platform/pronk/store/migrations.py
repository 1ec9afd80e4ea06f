"""All that pronk knows of what earlier releases stored. It is brought up to date in memory, as it is read.

Formats 1, 2 and 3 are those of the first three releases. Only `.pt` files carry those numbers. The other files are
told apart by the keys that they lack.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import yaml

from pronk.config.algorithms import BUILT_IN
from pronk.config.schema import Config
from pronk.config.values import defaults_of, merged

FORMAT = 4  # of `.pt` files

# Every release's config has these.
SECTIONS = ("algo", "collection", "pipeline", "env", "model", "policies", "eval", "tracking", "ray")
# For a stored config that lacks the key, where its default would change what the run did.
EARLIER_VALUES = {
    "env": {"find_masks": False, "strict": False, "compile": False},
    "engine": {"backend": "torch"},
    "model": {"reward_limit": 10.0, "tame_runaways": False},
}
LOWER_WAS_BETTER = ("_to_target", "_seconds", "env_steps", "lag_mean", "lag_max", "loss/total", "loss/value")
# How a run had failed, by its error's words. Any other had crashed.
FAILURES = {
    "diverged": r"became (nan|-?inf)|not (a )?finite",
    "lost": r"process died|(Worker|Learner) .*(died|no step)|MemoryError",
    "unsaved": r"cannot be written",
    "unscored": r"so it has no score",
}


def migrate_config(stored: dict[str, Any]) -> dict[str, Any]:
    config = merged(stored, merged(EARLIER_VALUES, stored))
    if config["env"].get("preprocess") is None:
        config["env"]["preprocess"] = not _had_raw_frames(config["env"])
    if "reward_limit" not in stored["model"] and config["pipeline"].get("saved_mb") == 200:
        config["pipeline"]["saved_mb"] = None  # format 2's default, which lost a larger buffer
    config["algo"] = _without_runaway_gamma(config["algo"])
    if by_policy := config["policies"].get("algo"):
        config["policies"]["algo"] = {name: _without_runaway_gamma(algo) for name, algo in by_policy.items()}
    return config


def _without_runaway_gamma(algo: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the discount to which format 3's APPO fell once costs ran away. Such a run goes on with `gamma`."""
    return {key: value for key, value in algo.items() if key != "runaway_gamma"}


def _had_raw_frames(env: Mapping[str, Any]) -> bool:
    """Say whether an Atari game went unprocessed, as it did in format 1 unless it ran as ale-py's vector env."""
    env_id = str(env["id"]).rpartition(":")[2]
    if env["factory"] or env["vectorization"] == "envpool":
        return False
    if not env_id.startswith("ALE/"):
        return str(env["id"]).startswith("ale_py:") or "NoFrameskip-v" in env_id
    single_only = {"mode", "difficulty", "obs_type", "render_mode", "max_episode_steps", "sound_obs"}
    return bool(env["wrappers"] or env["vectorization"] == "python" or single_only & env["kwargs"].keys())


def with_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that a stored config lacks. Unlike checking it, this imports none of the user's code."""
    filled: dict[str, Any] = {"changes": []} | stored
    for name, kind in ((one.name, one.type) for one in fields(Config) if is_dataclass(one.type)):
        option = stored.get(name, {}).get("name")
        kind = BUILT_IN.get(option, kind) if name == "algo" else kind
        lacking = {key: value for key, value in defaults_of(kind, option).items() if key not in stored.get(name, {})}
        filled[name] = stored.get(name, {}) | lacking
    return filled


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if not (sweep := manifest.get("sweep")):
        return manifest
    sweep = {"launcher": None} | sweep
    if "first_looks" in sweep:
        return manifest | {"sweep": sweep}
    settings = dict(sweep["settings"])
    if settings.get("metric") and not settings["direction"]:  # it was guessed from the name
        settings["direction"] = "minimize" if settings["metric"].endswith(LOWER_WAS_BETTER) else "maximize"
    added = {
        "axes": [],
        "secret_axes": [],
        "pending": [],
        "literal": "axes" not in sweep,
        # Only a resume wrote `pending`, and nothing says what it added.
        "first_looks": [] if "pending" in sweep else sweep.get("looks"),
        "retakes": 0,
    }
    return manifest | {"sweep": added | sweep | {"settings": settings}}


def point_in_name(name: str, axes: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Read a job's point from its name, the only place where format 1 has it. An axis of one value is left out."""
    keys = {short: key for key in axes for short in (key, key.removesuffix(".name").rpartition(".")[2])}
    parts = re.split(f"(?:^|,)({'|'.join(map(re.escape, keys))})=", name)[1:] if keys else []
    named = {keys[short]: value for short, value in zip(parts[::2], parts[1::2], strict=True)}
    return {key: named.get(key, values[0]) for key, values in axes.items()}


def mark_hidden_values(jobs: Sequence[dict[str, Any]]) -> None:
    """Number the hidden values in one sweep's manifests, which format 2 has nothing to tell apart by.

    Jobs whose points look the same took the hidden axes' values in turn.
    """
    points = [job.get("point", {}) for job in jobs]
    for index, (job, point) in enumerate(zip(jobs, points, strict=True)):
        if "hidden" not in job and points.count(point) > 1:
            turn = str(points[:index].count(point))
            job["hidden"] = {key: turn for key, value in point.items() if "***" in value}


def migrate_result(result: dict[str, Any]) -> dict[str, Any]:
    if result.get("failure") == "crashed" and re.search(r"It was tried \d+ times\.$", result.get("error") or ""):
        return result | {"failure": "lost"}  # Format 3 blamed the job when the machine had killed it every time.
    if result.get("status") != "failed" or result.get("failure"):
        return result
    kinds = (kind for kind, words in FAILURES.items() if re.search(words, result.get("error") or ""))
    return result | {"failure": next(kinds, "crashed")}


def migrate_checkpoint(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """Bring the contents of any `.pt` file up to the current format."""
    import torch

    learners = state.get("learners", ())
    if state["format"] == 1:
        for name, policy in state["policies"].items():
            _name_statistics(policy, _stored_gamma(path, name) if learners else None)
            _place_channels(policy)
            _list_heads(state, name)
    if state["format"] <= 2:
        state.setdefault("score", None)
        for learner in learners:
            _add_attributes(learner)
            for ring in learner["replay"]["rings"].values() if learner.get("replay") else ():
                _make_one_piece(ring)
    for name, policy in state.get("policies", {}).items():
        policy.setdefault("modules", _modules_of(learners[0], name) if learners else {})
        policy.setdefault("offline", False)
        policy["observations"].setdefault("zeros", torch.zeros(0, dtype=torch.float64))
        policy.setdefault("symlog", torch.tensor(False))
        if "interest" not in policy:
            policy["interest"] = (stored := policy.pop("runaways", None)) and _as_interest(stored)
    for learner in learners:
        for curiosity in learner.setdefault("curiosity", {}).values():
            for name in ("widest", "paid"):  # Format 3 has neither, so they are measured anew.
                curiosity.setdefault(name, curiosity["usual"] * 0)
        state.setdefault("league", None)
    return state | {"format": FORMAT}


def _modules_of(learner: Mapping[str, Any], policy: str) -> dict[str, Any]:
    """Collect an algorithm's own modules, which up to format 3 are only among its saved attributes."""
    saved = learner["constants"].get(policy, {}) | learner["attributes"].get(policy, {})
    states = {name: contents for name, (kind, contents) in saved.items() if kind == "state" and name != "target"}
    return {f"{name}.{key}": one for name, own in states.items() for key, one in own.items() if hasattr(one, "shape")}


def _as_interest(runaways: Mapping[str, Any]) -> dict[str, Any]:
    """Convert format 3's runaway state, whose knee is three times the largest sudden reward. It counted no steps."""
    none = runaways["batches"] * 0
    kept = {name: runaways[name] for name in ("progress", "batches")}
    return kept | {"base": runaways["knee"] / 3, "active": runaways["alarmed"], "steps": none, "far": none}


def _stored_gamma(checkpoint: Path, policy: str) -> float | None:
    """Read the discount of a policy's reward statistics, which format 1 has only in the run's config."""
    if not (file := checkpoint.parent.with_name("config.yaml")).exists():
        return None
    config = yaml.safe_load(file.read_bytes())
    return float((config["algo"] | config["policies"]["algo"].get(policy, {}))["gamma"])


def _name_statistics(policy: dict[str, Any], gamma: float | None) -> None:
    """Split format 1's one array: the steps, their squared returns, the observations' sums and then their squares."""
    import torch

    sums = policy.pop("sums")
    count = sums[0]
    returns = sums[1]
    total, squares = sums[2:].tensor_split(2)
    inherited = torch.zeros(len(total), dtype=torch.bool)
    policy["observations"] = {"count": count, "total": total, "squares": squares, "inherited": inherited}
    scale = (returns / count).sqrt() if returns > 0 else torch.ones_like(count)
    policy["rewards"] = {"gamma": gamma, "count": count, "squares": returns, "scale": scale}


def _place_channels(policy: dict[str, Any]) -> None:
    """Place an image's channels as format 1 did: on the axis that is not part of a square, or the shorter end."""
    for part in policy["blueprint"]["spaces"]["parts"]:
        if part["kind"] in ("pixels", "grid") and len(part["shape"]) == 3:
            first, middle, last = part["shape"]
            part["channels_first"] = first != middle and (middle == last or first < last)


def _list_heads(state: dict[str, Any], name: str) -> None:
    """List format 1's two heads, and move in PPG's third, which the algorithm kept as weights and then a bias."""
    policy = state["policies"][name]
    heads: dict[str, Any] = {"action": {"gain": 0.01, "acts": True}, "value": {"size": 1, "tower": "critic"}}
    policy["blueprint"]["heads"] = heads
    algorithm = state["learners"][0]["algorithms"][name] if "learners" in state else {}
    if "aux_phases" in algorithm and len(head := algorithm.get("aux_head", ())):
        policy["weights"] |= {"aux_head.weight": head[None, :-1], "aux_head.bias": head[-1:]}
        heads["aux"] = {"size": 1, "gain": 0.0}
        if moments := state["optimizers"][name].get("main"):  # They end with the head's, which it never stepped.
            moments |= {key: moments[key][: -len(head)] for key in ("first", "second")}


def _add_attributes(learner: dict[str, Any]) -> None:
    """Add the parts of an algorithm's state that format 1 lacks altogether, and format 2 in part."""
    for part, empty in (("attributes", dict), ("constants", dict), ("parameters", list)):
        learner.setdefault(part, {name: empty() for name in learner["algorithms"]})


def _make_one_piece(ring: dict[str, Any]) -> None:
    """Turn the whole replay buffer that format 2 has in each checkpoint into one piece."""
    frames = {name: stored[:3] for name, stored in ring.pop("frames").items()}
    data = {"rows": ring.pop("rows"), "frames": frames, "order": ring.pop("held")}
    ring["pieces"] = [{"name": None, "slots": len(data["order"]), "data": data}]
