"""PPO in CleanRL's way, as one loop of plain torch over EnvPool: `cleanrl_ppo.py atari|lstm|gru THREADS`."""

import sys

import envpool
import torch
from answering import answer
from torch import Tensor, nn

ENVS = 64
STEPS = 32


class Pixels(nn.Module):
    """The Nature CNN, under both heads."""

    state_size = 0

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(4, 32, 8, 4), nn.ReLU(),
            nn.Conv2d(32, 64, 4, 2), nn.ReLU(),
            nn.Conv2d(64, 64, 3), nn.ReLU(),
            nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, actions + 1),
        )  # fmt: skip

    def forward(self, obs: Tensor, starts: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.body(obs.flatten(0, 1) / 255).unflatten(0, starts.shape), state


class Remembering(nn.Module):
    """An actor and a critic, each of 64x64 and then a memory of 64."""

    def __init__(self, actions: int, kind: str) -> None:
        super().__init__()
        self.is_lstm = kind == "lstm"
        self.state_size = 2 * 64 * (1 + self.is_lstm)
        self.bodies = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()) for _ in range(2)
        )
        self.cells = nn.ModuleList((nn.LSTMCell if self.is_lstm else nn.GRUCell)(64, 64) for _ in range(2))
        self.heads = nn.ModuleList(nn.Linear(64, size) for size in (actions, 1))

    def forward(self, obs: Tensor, starts: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        states = []
        for body, cell, head, own in zip(self.bodies, self.cells, self.heads, state.chunk(2, 1), strict=True):
            remembered = []
            for features, start in zip(body(obs), starts, strict=True):
                own = own * (1 - start[:, None])
                own = torch.cat(cell(features, own.chunk(2, 1)), 1) if self.is_lstm else cell(features, own)
                remembered.append(own[:, :64])
            outputs.append(head(torch.stack(remembered)))
            states.append(own)
        return torch.cat(outputs, -1), torch.cat(states, 1)


class Trainer:
    def __init__(self, work: str) -> None:
        is_atari = work == "atari"
        own = {"repeat_action_probability": 0.25} if is_atari else {}
        self.envs = envpool.make_gymnasium("Pong-v5" if is_atari else "CartPole-v1", num_envs=ENVS, **own)
        actions = int(self.envs.action_space.n)
        self.network = Pixels(actions) if is_atari else Remembering(actions, work)
        self.epochs, self.minibatch = (3, 256) if is_atari else (4, 512)
        self.optimizer = torch.optim.Adam(self.network.parameters(), 1e-3, eps=1e-5)
        self.obs = torch.tensor(self.envs.reset()[0])
        self.start = torch.ones(ENVS)
        self.state = torch.zeros(ENVS, self.network.state_size)

    @torch.no_grad()
    def collect(self) -> list[Tensor]:
        steps = []
        for _ in range(STEPS):
            outputs, self.state = self.network(self.obs[None], self.start[None], self.state)
            dist = torch.distributions.Categorical(logits=outputs[0, :, :-1])
            actions = dist.sample()
            obs, rewards, terminated, truncated, _ = self.envs.step(actions.numpy())
            steps.append((self.obs, self.start, actions, dist.log_prob(actions), outputs[0, :, -1], rewards))
            self.obs = torch.tensor(obs)
            self.start = torch.tensor(terminated | truncated).float()
        later = self.network(self.obs[None], self.start[None], self.state)[0][0, :, -1]
        goes_on = 1 - self.start
        advantage = torch.zeros(ENVS)
        rows = []
        for obs, start, actions, log_probs, values, rewards in reversed(steps):
            advantage = torch.tensor(rewards) + 0.99 * goes_on * (later + 0.95 * advantage) - values
            rows.append((obs, start, actions, log_probs, advantage, advantage + values))
            later = values
            goes_on = 1 - start
        return [torch.stack(column) for column in zip(*reversed(rows), strict=True)]

    def __call__(self) -> int:
        state = self.state
        batch = self.collect()
        if not self.network.state_size:
            batch = [x.flatten(0, 1)[None] for x in batch]
            state = torch.zeros(ENVS * STEPS, 0)
        for _ in range(self.epochs):
            for columns in torch.randperm(len(state)).split(self.minibatch // len(batch[0])):
                obs, starts, actions, log_probs, advantages, targets = (x[:, columns] for x in batch)
                outputs, _ = self.network(obs, starts, state[columns])
                dist = torch.distributions.Categorical(logits=outputs[..., :-1])
                ratios = (dist.log_prob(actions) - log_probs).exp()
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                surrogate = torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)
                loss = 0.25 * (outputs[..., -1] - targets).square() - surrogate - 0.01 * dist.entropy()
                self.optimizer.zero_grad()
                loss.mean().backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
                self.optimizer.step()
        return ENVS * STEPS


torch.set_num_threads(int(sys.argv[2]))
answer(Trainer(sys.argv[1]), warm_up_calls=1)
