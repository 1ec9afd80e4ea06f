"""The base of the algorithms that describe their loss, and torch's evaluation of it, which is the reference."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from pronk.algorithms.base import Algorithm, Loss, Mean, judge_critic
from pronk.algorithms.minibatch import Rows, minibatches
from pronk.algorithms.objective import Descent, Objective
from pronk.config.algorithms import AlgoSettings
from pronk.policy.distributions import Distribution
from pronk.returns import gae, vtrace
from pronk.rollout import Columns

S = TypeVar("S", bound=AlgoSettings)


class ActorCritic(Algorithm[S]):
    """The compiled back end reads `descents`, and so does `losses`."""

    kernel = "actor_critic"

    def objective(self) -> Objective:
        raise NotImplementedError

    def descents(self, batch: Columns[Tensor]) -> Iterator[Descent]:
        """Yield each descent of one update. It is over by the time the generator resumes."""
        raise NotImplementedError

    def coefficients(self) -> dict[str, Any]:
        settings = self.settings
        return {"value_coeff": settings.value_coeff, "entropy_coeff": settings.entropy_coeff(self.env_steps)}

    def mean_kl(self, descent: Descent) -> Tensor:
        """Over the last epoch of all learners, so that they agree."""
        sums = sum(kl * steps for kl, steps in descent.kls), sum(steps for _, steps in descent.kls)
        weighted, steps = self.total(torch.stack([torch.as_tensor(one, dtype=torch.float32) for one in sums]))
        return weighted / steps.clamp(min=1)

    def stops_early(self, descent: Descent) -> bool:
        return descent.kl_stop is not None and float(self.mean_kl(descent)) > descent.kl_stop

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        for descent in self.descents(batch):
            rows = self._prepare(descent)
            descent.targets = rows.data["targets"]
            for epoch in range(descent.epochs):
                descent.kls = []
                for loss in self._epoch(descent, rows, judges=epoch == 0):
                    if "kl" in loss.metrics:
                        descent.kls.append((loss.metrics["kl"].detach(), loss.steps))
                    yield loss
                if self.stops_early(descent):
                    break

    def _epoch(self, descent: Descent, rows: Rows, judges: bool) -> Iterator[Loss]:
        """If it `judges`, the first loss by which every step has a target also says how good the critic is."""
        kind, size, unseen = descent.objective.returns, descent.minibatch_size, rows.valid.numel()
        sequences = descent.whole_columns or self.policy.recurrent
        for part in [rows] if size is None else minibatches(rows, size, sequences, self.generator):
            part = part.map(lambda tensor: tensor.to(self.policy.device))
            loss = self._loss(descent.objective, part) if kind == "given" else self.minibatch_loss(part)
            loss.optimizer = descent.optimizer
            if kind == "vtrace":
                unseen -= part.valid.numel()
                for name in ("values", "targets"):
                    rows.data[name][:, part.data["column"][0]] = part.data[name]
            if judges and (kind == "gae" or not unseen):
                judge_critic(loss, rows, rows.data["values"], rows.data["targets"])
                judges = False
            yield loss

    def minibatch_loss(self, rows: Rows) -> Loss:
        """`rows.data` has each step's `actions` and `log_probs`, and under PPO its `advantages` and `targets`."""
        return self._loss(self.objective(), rows)

    @torch.no_grad()
    def _prepare(self, descent: Descent) -> Rows:
        """The rows, with all that is worked out before the first step."""
        rows, objective, settings = descent.rows, descent.objective, self.settings
        data, (length, columns) = dict(rows.data), rows.valid.shape
        if objective.anchor is not None:
            width = max(1, descent.minibatch_size // length) if descent.minibatch_size else columns
            parts = (rows.columns(start, start + width, self.policy.device) for start in range(0, columns, width))
            data["anchor"] = torch.cat([objective.anchor.dist(part).parameters for part in parts], 1)
            data["anchor"] = data["anchor"].to(rows.valid.device)
        if objective.returns == "vtrace":
            data["column"] = torch.arange(columns, device=rows.valid.device).expand(length, -1)
            data["values"], data["targets"] = torch.zeros_like(rows.weight), torch.zeros_like(rows.weight)
        elif objective.returns == "gae":
            values, outcomes = self.policy.values(rows), {name: data.pop(name) for name in Rows.OUTCOMES}
            data["targets"], advantages = gae(
                **outcomes, values=values[:-1], next_values=values[1:], gamma=settings.gamma, lam=settings.lam
            )
            data["values"], data["advantages"] = values[:-1], self.standardize(advantages, rows.valid)
            return Rows.of(rows, **data)
        return dataclasses.replace(rows, data=data)

    def _loss(self, objective: Objective, rows: Rows) -> Loss:
        data, mean = rows.data, Mean(rows)
        dist, values, features = self.policy(rows, objective.detach_value)
        anchor = dataclasses.replace(dist, parameters=data["anchor"]) if "anchor" in data else None
        terms = {} if objective.returns == "given" else self._policy_terms(objective, rows, dist, anchor, values)
        values = values[: len(rows.valid)]
        errors = (values - data["targets"]).square()
        if objective.value_clip is not None:
            near = data["values"] + (values - data["values"]).clamp(-objective.value_clip, objective.value_clip)
            errors = torch.maximum(errors, (near - data["targets"]).square())
        terms["value"] = 0.5 * errors
        if objective.aux_head:
            terms["head_value"] = 0.5 * (self.policy.head("aux")(features).squeeze(-1) - data["targets"]).square()
        if anchor is not None:
            terms["kl"] = anchor.kl(dist)
        means = {term: mean(terms[term]) for term in objective.logged}
        total = sum(
            (means[term] for term in ("policy", "head_value") if term in means), objective.value_coeff * means["value"]
        )
        if objective.entropy_coeff:
            total = total - objective.entropy_coeff * means["entropy"]
        if objective.kl_coeff is not None:
            total = total + objective.kl_coeff * means["kl"]
        metrics = {name: means[term] for term, name in objective.logged.items()}
        if isinstance(objective.kl_coeff, Tensor):  # it adapts
            metrics["kl_coeff"] = objective.kl_coeff
        return Loss(total, mean.steps, metrics)

    def _policy_terms(
        self, objective: Objective, rows: Rows, dist: Distribution, anchor: Distribution | None, values: Tensor
    ) -> dict[str, Tensor]:
        data = rows.data
        log_probs = dist.log_prob(data["actions"])
        log_ratios = log_probs - data["log_probs"]
        corrected = log_ratios.detach() if anchor is None else anchor.log_prob(data["actions"]) - data["log_probs"]
        if objective.returns == "vtrace":
            self._vtrace(rows, values.detach(), corrected.clamp(min=-20))
        advantages, entropy = data["advantages"], dist.entropy()
        if objective.clip is None:
            return {"policy": -advantages * log_probs, "entropy": entropy, "kl": -log_ratios.detach()}
        if anchor is not None:
            log_ratios = log_ratios + (-corrected).clamp(max=math.log(objective.ratio_cap))
        ratios = log_ratios.clamp(max=20).exp()  # finite on very stale data, where infinity times 0 would be NaN
        clipped, change = ratios.clamp(1 - objective.clip, 1 + objective.clip), ratios.detach() - 1
        return {
            "policy": -torch.minimum(ratios * advantages, clipped * advantages),
            "entropy": entropy,
            "kl": change - log_ratios.detach(),  # never negative, unlike the mean of -log_ratios
            "clip_fraction": (change.abs() > objective.clip).float(),
        }

    def _vtrace(self, rows: Rows, values: Tensor, log_ratios: Tensor) -> None:
        """Puts values, targets and advantages in `rows.data`."""
        settings: Any = self.settings
        targets, advantages = vtrace(
            log_ratios=log_ratios,
            values=values[:-1],
            next_values=values[1:],
            rewards=rows.data["rewards"],
            terminated=rows.data["terminated"],
            truncated=rows.data["truncated"],
            **{name: getattr(settings, name) for name in ("gamma", "lam", "rho_clip", "c_clip", "pg_rho_clip")},
        )
        if settings.standardize_advantages:
            # Under the importance weight, not over it: only there is a constant a harmless baseline. Taken off
            # the weighted advantages, it pushes the policy to or from the stale one, and lagged runs oscillate.
            weights = log_ratios.exp().clamp(max=settings.pg_rho_clip)
            advantages = weights * self.standardize(advantages / weights, rows.valid)
        rows.data |= {"values": values[:-1], "targets": targets, "advantages": advantages}
