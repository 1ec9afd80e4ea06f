"""PPO in Rejax's way, as one compiled JAX function over gymnax: `rejax_style_ppo.py breakout|lstm|gru`.

Rejax's own has no memory, and no network that actor and critic share.
"""

import sys
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax
from answering import answer
from flax import linen as nn

ENVS = 64
STEPS = 32
WORK = sys.argv[1]
REMEMBERS = WORK != "breakout"
EPOCHS, MINIBATCH = (4, 512) if REMEMBERS else (3, 256)
env, rules = gymnax.make("CartPole-v1" if REMEMBERS else "Breakout-MinAtar")


class Grid(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array, starts: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = obs.reshape(-1, *obs.shape[2:])
        for channels in (16, 32):
            x = nn.relu(nn.Conv(channels, (3, 3), padding="VALID")(x))
        x = nn.relu(nn.Dense(128)(x.reshape(*starts.shape, -1)))
        return nn.Dense(env.num_actions + 1)(x), state


class Cell(nn.Module):
    @nn.compact
    def __call__(self, state: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        features, start = step
        state = state * (1 - start[:, None])
        if WORK == "gru":
            return nn.GRUCell(64)(state, features)
        halves, output = nn.OptimizedLSTMCell(64)(tuple(jnp.split(state, 2, 1)), features)
        return jnp.concatenate(halves, 1), output


class Remembering(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array, starts: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = []
        states = []
        for size, own in zip((env.num_actions, 1), jnp.split(state, 2, 1), strict=True):
            features = nn.tanh(nn.Dense(64)(nn.tanh(nn.Dense(64)(obs))))
            memory = nn.scan(Cell, variable_broadcast="params", split_rngs={"params": False})()
            after, remembered = memory(own, (features, starts))
            outputs.append(nn.Dense(size)(remembered))
            states.append(after)
        return jnp.concatenate(outputs, -1), jnp.concatenate(states, 1)


network = Remembering() if REMEMBERS else Grid()
optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3, eps=1e-5))


def chosen(logits: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), actions[..., None], -1)[..., 0]


def collect(weights: Any, playing: Any, key: jax.Array) -> tuple[Any, Any]:
    def step(playing: Any, key: jax.Array) -> tuple[Any, Any]:
        worlds, obs, start, state = playing
        keys = jax.random.split(key, ENVS + 1)
        outputs, state = network.apply(weights, obs[None], start[None], state)
        actions = jax.random.categorical(keys[0], outputs[0, :, :-1])
        after, worlds, rewards, done, _ = jax.vmap(env.step, (0, 0, 0, None))(keys[1:], worlds, actions, rules)
        row = obs, start, actions, chosen(outputs[0, :, :-1], actions), outputs[0, :, -1], rewards, 1.0 - done
        return (worlds, after, done.astype(float), state), row

    def back(later: Any, row: Any) -> tuple[Any, jax.Array]:
        values, rewards, goes_on = row
        advantages = rewards + 0.99 * goes_on * (later[0] + 0.95 * later[1]) - values
        return (values, advantages), advantages

    playing, rows = jax.lax.scan(step, playing, jax.random.split(key, STEPS))
    _, obs, start, state = playing
    last = network.apply(weights, obs[None], start[None], state)[0][0, :, -1]
    _, advantages = jax.lax.scan(back, (last, jnp.zeros(ENVS)), rows[4:], reverse=True)
    return playing, (*rows[:4], advantages, advantages + rows[4])


def loss(weights: Any, rows: Any, state: jax.Array) -> jax.Array:
    obs, starts, actions, log_probs, advantages, targets = rows
    outputs, _ = network.apply(weights, obs, starts, state)
    logits = jax.nn.log_softmax(outputs[..., :-1])
    ratios = jnp.exp(chosen(logits, actions) - log_probs)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    surrogate = jnp.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages)
    return (0.25 * (outputs[..., -1] - targets) ** 2 - surrogate + 0.01 * (jnp.exp(logits) * logits).sum(-1)).mean()


@jax.jit
def update(learning: Any, playing: Any, key: jax.Array) -> tuple[Any, Any, jax.Array]:
    key, acting, *shuffles = jax.random.split(key, 2 + EPOCHS)
    state = playing[-1]
    playing, batch = collect(learning[0], playing, acting)
    if not REMEMBERS:
        batch = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), batch)
        state = jnp.zeros((ENVS * STEPS, 0))
    order = jnp.stack([jax.random.permutation(one, len(state)) for one in shuffles])
    return (
        jax.lax.scan(
            lambda learning, columns: (
                learn(*learning, jax.tree.map(lambda x: x[:, columns], batch), state[columns]),
                (),
            ),
            learning,
            order.reshape(-1, MINIBATCH // len(batch[0])),
            unroll=not REMEMBERS,  # XLA's convolutions are far slower inside a loop
        )[0],
        playing,
        key,
    )


def learn(weights: Any, moments: Any, rows: Any, state: jax.Array) -> tuple[Any, Any]:
    changes, moments = optimizer.update(jax.grad(loss)(weights, rows, state), moments)
    return optax.apply_updates(weights, changes), moments


class Trainer:
    def __init__(self) -> None:
        key = jax.random.PRNGKey(0)
        obs, worlds = jax.vmap(env.reset, (0, None))(jax.random.split(key, ENVS), rules)
        start = jnp.ones(ENVS)
        state = jnp.zeros((ENVS, {"lstm": 256, "gru": 128, "breakout": 0}[WORK]))
        weights = network.init(key, obs[None], start[None], state)
        self.carried = (weights, optimizer.init(weights)), (worlds, obs, start, state), key

    def __call__(self) -> int:
        self.carried = jax.block_until_ready(update(*self.carried))
        return ENVS * STEPS


answer(Trainer())
