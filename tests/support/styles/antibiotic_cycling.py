"""Choosing antibiotics for a bacterial culture that evolves resistance between daily transfers."""

import itertools

import gymnasium as gym
import numpy as np

N_LOCI = 3
GENOTYPES = np.array(list(itertools.product([0, 1], repeat=N_LOCI)))
DRUGS = ("none", "ampicillin", "ciprofloxacin", "tetracycline")
DOSES = (0.5, 1.0, 4.0)  # multiples of the wild-type MIC


class AntibioticCycling(gym.Env):
    def __init__(self, mutation_rate=1e-4, capacity=1e7, dilution=0.05, days=40):
        self.K = capacity
        self.dilution = dilution
        self.days = days

        hamming = (GENOTYPES[:, None, :] != GENOTYPES[None, :, :]).sum(axis=-1)
        self.mutation = mutation_rate**hamming * (1 - mutation_rate) ** (N_LOCI - hamming)
        # each allele protects against one drug and sensitises to the next
        effect = 3.0 * np.eye(N_LOCI) - 1.0 * np.roll(np.eye(N_LOCI), 1, axis=1)
        self.mic = 2.0 ** (GENOTYPES @ effect)
        self.r_max = 0.7 * 0.92 ** GENOTYPES.sum(axis=1)

        self.action_space = gym.spaces.MultiDiscrete([len(DRUGS), len(DOSES)])
        self.observation_space = gym.spaces.Box(0.0, 1.5, shape=(len(GENOTYPES) + 1,), dtype=np.float32)
        self.rng = np.random.RandomState(0)

    def sequence_sample(self, reads=200):
        total = self.N.sum()
        freqs = self.rng.multinomial(reads, self.N / total) / reads if total > 0 else np.zeros(len(self.N))
        return np.r_[freqs, np.log10(total + 1) / np.log10(self.K)].astype("float32")

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.RandomState(seed)
        self.N = np.zeros(len(GENOTYPES), dtype=int)
        self.N[0] = 100_000
        self.day = 0
        return self.sequence_sample(), {}

    def step(self, action):
        drug, level = action
        r = self.r_max.copy()
        if DRUGS[drug] != "none":
            x = (DOSES[level] / self.mic[:, drug - 1]) ** 2
            r -= 1.0 * x / (1 + x)

        n = self.N.astype(float)
        for _hour in range(12):
            n *= np.exp(np.where(r > 0, r * (1 - n.sum() / self.K), r))
        self.N = self.rng.poisson(self.dilution * self.mutation.dot(n))
        self.day += 1

        cleared = not self.N.any()
        toxicity = 0.1 * DOSES[level] if drug else 0.0
        reward = 5.0 if cleared else -np.log10(self.N.sum() + 1) / 7 - toxicity
        p = self.N[self.N > 0] / max(self.N.sum(), 1)
        info = dict(drug=DRUGS[drug], shannon=-np.sum(p * np.log(p)), dominant=int(self.N.argmax()))  # noqa: C408
        return self.sequence_sample(), reward, cleared, self.day == self.days, info


def make():
    return AntibioticCycling()
