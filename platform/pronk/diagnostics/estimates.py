"""Importance-sampling estimates of the current policy's return, from episodes that older versions played."""

from collections import deque

import torch
from torch import Tensor

from pronk.agents.policy import Policy
from pronk.algorithms.bases.minibatch import Rows
from pronk.data.batch import Batch
from pronk.store.metrics import Row


def importance_sampling(log_ratios: Tensor, returns: Tensor) -> Row:
    """Estimate the return from each episode's summed `log(pi / mu)` (Sutton and Barto 2018, section 5.5)."""
    log_ratios = log_ratios.double()
    returns = returns.double()
    shares = log_ratios.softmax(0)
    return {
        "estimate/ordinary": float((log_ratios.clamp(max=300).exp() * returns).mean()),
        "estimate/weighted": float(shares @ returns),
        "estimate/behaviour": float(returns.mean()),
        "estimate/effective_episodes": float(1 / shares.square().sum()),
    }


class Estimator:
    """Joins each env's pieces of rollouts into whole episodes, and keeps the newest."""

    def __init__(self, episodes: int, max_steps: int) -> None:
        self._episodes: deque[Rows] = deque(maxlen=episodes)
        self._max_steps = max_steps
        self._open: dict[tuple[int, int], list[Rows]] = {}  # by worker and env
        self._expected: dict[int, tuple[int, int]] = {}  # each worker's next rollout

    def add(self, batch: Batch) -> None:
        (columns,) = batch.columns.values()
        if not batch.fresh:
            return
        ended = columns.terminated | (columns.truncated & self._really_ended(batch))
        rows = Rows.of(
            columns,
            actions=columns.actions,
            log_probs=columns.log_probs,
            rewards=columns.rewards,
            ended=ended,
        )
        rows = rows.map(Tensor.cpu)
        width = len(batch.infos[0].env_steps)
        for place, info in enumerate(batch.infos):
            unbroken = self._expected.get(info.worker) == (info.stream, info.index) and not info.dropped
            self._expected[info.worker] = (info.stream, info.index + 1)
            for env in range(width):
                if not unbroken:
                    self._open.pop((info.worker, env), None)
                self._extend((info.worker, env), rows, place * width + env)

    @staticmethod
    def _really_ended(batch: Batch) -> Tensor:
        """Mark the steps up to each env's last real end. Preemption also truncates a step, but ends no episode."""
        (columns,) = batch.columns.values()
        ends = [torch.bincount(torch.from_numpy(r.episodes.envs), minlength=len(r.env_steps)) for r in batch.infos]
        return (columns.terminated | columns.truncated).cumsum(0) <= torch.cat(ends).to(columns.valid.device)

    def _extend(self, key: tuple[int, int], rows: Rows, column: int) -> None:
        valid, starts, ended = (x[:, column].tolist() for x in (rows.valid, rows.starts, rows.data["ended"]))
        first = 0
        for t in (t for t, counts in enumerate(valid) if counts):
            if starts[t]:
                self._open[key] = []
                first = t
            if key in self._open and (ended[t] or t + 1 == len(valid) or not valid[t + 1]):
                pieces = self._open[key]
                pieces.append(_piece(rows, slice(first, t + 1), column))
                if ended[t]:
                    self._episodes.append(pieces[0].map(lambda *parts: torch.cat(parts), *pieces[1:]))
                if ended[t] or len(pieces) * len(valid) > self._max_steps:
                    del self._open[key]

    @torch.no_grad()
    def estimate(self, policy: Policy) -> Row:
        if not self._episodes:
            return {}
        device = policy.device
        log_ratios = []
        for episode in self._episodes:
            episode = episode.map(lambda x: x.to(device))
            episode.state = torch.zeros(1, 1, policy.blueprint.state_size, device=device)
            log_ratios.append(
                (policy.dist(episode).log_prob(episode.data["actions"]) - episode.data["log_probs"]).sum()
            )
        returns = torch.stack([episode.data["rewards"].sum() for episode in self._episodes])
        return importance_sampling(torch.stack(log_ratios).cpu(), returns)


def _piece(rows: Rows, steps: slice, column: int) -> Rows:
    return rows.map(lambda x: x[steps, column : column + 1].clone())
