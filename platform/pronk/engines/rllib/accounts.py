"""Count RLlib's steps and episodes by pronk's definitions, and normalise as the native engine does."""

import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pronk.agents.blueprint import Blueprint
from pronk.agents.observations import ObservationNormalizer
from pronk.agents.parts.rewards import RewardScaler, RewardSums
from pronk.config.algo_base import AlgoSettings
from pronk.internals.rllib import BatchHook
from pronk.learners.progress import WINDOW, Means

if TYPE_CHECKING:
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode
    from ray.rllib.policy.sample_batch import MultiAgentBatch


class Accounts:
    """Counts steps and episodes, as RLlib's driver thread receives them and its learner thread uses the batches."""

    def __init__(self, observations: ObservationNormalizer, rewards: RewardScaler, blueprint: Blueprint) -> None:
        self._observations = observations
        self._rewards = rewards
        self._blueprint = blueprint
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()
        self.returns: deque[float] = deque(maxlen=WINDOW)
        self.lengths: deque[float] = deque(maxlen=WINDOW)
        self.recent = Means()  # of the episodes that have ended since the last report
        self._open: dict[str, tuple[float, int, float]] = {}  # each episode's return, length and discounted return
        self._waiting: dict[int, int] = {}  # steps of each batch that has not been used yet

    def receive(self, episodes: "list[SingleAgentEpisode]") -> int:
        """Record pieces of episodes, and scale their rewards in place. Return how many steps they have."""
        scaler = self._rewards
        squares = 0.0
        for episode in episodes:
            rewards = np.asarray(episode.get_rewards()).tolist()
            total, length, discounted = self._open.pop(episode.id_, (0.0, 0, 0.0))
            for reward in rewards if scaler.mode == "scaled" else ():
                discounted = reward + scaler.gamma * discounted
                squares += discounted**2
            total += sum(rewards)
            length += len(rewards)
            if episode.is_done:
                self.returns.append(total)
                self.lengths.append(length)
                self.recent.add("episode/return_mean", total)
                self.recent.add("episode/length_mean", length)
                self.counts["episodes"] += 1
                self.counts["episode_steps"] += length
            else:
                self._open[episode.id_] = total, length, discounted
        steps = sum(map(len, episodes))
        scaler.add(RewardSums(scaler.gamma, torch.tensor(steps), torch.tensor(squares, dtype=torch.float64)))
        for episode in (one for one in episodes if len(one) and scaler.mode != "raw"):
            scaled = scaler(torch.tensor(episode.get_rewards(), dtype=torch.float64)).numpy()
            episode.rewards.data = np.array(episode.rewards.data)  # Ray's copy is read-only.
            episode.set_rewards(new_data=scaled)
        if self._blueprint.normalized:
            self._observe(episodes)
        return steps

    def _observe(self, episodes: "list[SingleAgentEpisode]") -> None:
        seen = [episode.get_observations(slice(0, len(episode) + 1)) for episode in episodes]
        obs = {}
        for part in self._blueprint.spaces.inputs:
            rows = np.concatenate([np.asarray(part.pick(one))[:-1] for one in seen])
            obs[part.name] = torch.from_numpy(rows)[None]
        self._observations.add(self._observations.measure(obs, torch.ones(1, len(rows))))

    def queue(self, batch: "MultiAgentBatch", steps: int) -> None:
        with self.lock:
            self.counts["sampled"] += steps
            self._waiting[id(batch)] = batch.pronk_steps = steps
        weakref.finalize(batch, self._settle, id(batch), "dropped")

    def use(self, batch: "MultiAgentBatch") -> None:
        with self.lock:
            self.counts["updates"] += 1
            if id(batch) in self._waiting:
                self._observations.refresh()
                self._settle(id(batch), "trained")
            else:
                self.counts["replayed"] += batch.pronk_steps

    def _settle(self, batch: int, fate: str) -> None:
        with self.lock:
            self.counts[fate] += self._waiting.pop(batch, 0)

    def snapshot(self) -> Counter[str]:
        with self.lock:
            return self.counts + Counter(in_flight=sum(self._waiting.values()))


def accounted(base: Any, algo: AlgoSettings) -> Any:
    """Subclass RLlib's learner, to apply Adam's settings and to count each batch as it is made and used."""

    class Learner(BatchHook, base):
        accounts: Accounts

        def configure_optimizers_for_module(self, module_id: str, **_: Any) -> None:
            super().configure_optimizers_for_module(module_id=module_id, config=self.config)
            for group in self.get_optimizer(module_id).param_groups:
                group.update(betas=(algo.adam_beta1, algo.adam_beta2), eps=algo.adam_eps)

        def around_batch(self, training_data: Any, make_batch: Callable[[], Any]) -> Any:
            if training_data.episodes is None:  # The learner thread is about to use a batch.
                self.accounts.use(training_data.batch)
                return make_batch()
            steps = self.accounts.receive(training_data.episodes)
            batch = make_batch()
            self.accounts.queue(batch, steps)
            if algo.name == "ppo":  # PPO has no queue.
                self.accounts.use(batch)
            return batch

    return Learner
