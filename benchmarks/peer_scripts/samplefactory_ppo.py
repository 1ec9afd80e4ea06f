"""Sample Factory's APPO on EnvPool's Pong: `samplefactory_ppo.py atari THREADS`. One thread is its serial mode.

It has a loop of its own, so each request is a launch, timed from its first update.
"""

import subprocess
import sys
import tempfile
import time
from typing import Any

import envpool
import gymnasium as gym
import numpy as np
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

ENVS = 64
STEPS = 32
SETTINGS = f"""--env=pong --device=cpu --log_to_file=False --encoder_conv_architecture=convnet_atari --nonlinearity=relu
--obs_scale=255 --use_rnn=False --recurrence=1 --normalize_input=False --normalize_returns=False --batched_sampling=True
--num_workers=1 --num_envs_per_worker=1 --worker_num_splits=1 --rollout={STEPS} --batch_size=256
--num_batches_per_epoch=8 --num_epochs=3 --env_frameskip=1 --set_workers_cpu_affinity=False
--heartbeat_reporting_interval=3600"""


class Pong(gym.Env):
    num_agents = ENVS
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def __init__(self, *_: Any, **__: Any) -> None:
        self._pool = envpool.make_gymnasium("Pong-v5", num_envs=ENVS, repeat_action_probability=0.25)

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return self._pool.reset()[0], {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        return *self._pool.step(np.asarray(actions))[:4], {}


class Clock(AlgoObserver):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._started = 0.0
        self._updates = 0

    def on_training_step(self, runner: Any, training_iteration_since_resume: int) -> None:
        self._updates += bool(self._started)
        self._started = self._started or time.perf_counter()
        if self._updates and (seconds := time.perf_counter() - self._started) >= self._seconds:
            print("ANSWER", self._updates * ENVS * STEPS / seconds, flush=True)
            runner.cfg.train_for_env_steps = 0
            self._seconds = float("inf")


def train(serial: bool, seconds: float) -> None:
    register_env("pong", Pong)
    with tempfile.TemporaryDirectory() as folder:
        words = [*SETTINGS.split(), f"--train_dir={folder}", f"--serial_mode={serial}", f"--async_rl={not serial}"]
        _, runner = make_runner(parse_full_cfg(parse_sf_args(words)[0], words))
        runner.register_observer(Clock(seconds))
        runner.init()
        runner.run()


if __name__ == "__main__" and len(sys.argv) > 3:
    train(sys.argv[2] == "1", float(sys.argv[3]))
elif __name__ == "__main__":
    print("ANSWER 0", flush=True)
    for line in sys.stdin:
        ended = subprocess.run([sys.executable, *sys.argv, line], capture_output=True, text=True)
        if ended.returncode:
            sys.exit(ended.stderr)
        print(ended.stdout, flush=True)
