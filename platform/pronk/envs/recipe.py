"""From `env` settings to running envs, in this process or in a worker."""

import copy
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from pronk.config.sections import EnvSettings
from pronk.envs.adapters.autoreset import SingleCopy
from pronk.envs.adapters.multi_agent import ParallelEnvs, TurnEnvs
from pronk.envs.adapters.vector import NativeEnvs, PythonEnvs
from pronk.envs.base import Envs, ReadingSettings
from pronk.errors import PronkError, Refused, with_frames

INDEX = "env_index"


class Programs(list[Any]):
    """What an env has been translated to in this process. Another process translates it for itself."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Programs, ()


@dataclass(frozen=True)
class Recipe:
    """How to make an env. It carries the spec or class, so a worker can make one that only the user's script knows."""

    reading: ReadingSettings
    source: EnvSpec | Callable[..., Any]
    wrappers: tuple[functools.partial[Any], ...]
    native: bool  # whether envs come from the id's own vector form
    vectors_of_one: bool = False  # whether each copy is that form, with one env in it
    next_step: bool = False  # whether that form is known to reset on the step after an end
    compiled: bool = False  # whether the copies run as machine code
    programs: Programs = dataclasses.field(default_factory=Programs, compare=False, repr=False)

    @property
    def settings(self) -> EnvSettings:
        return self.reading.settings

    @property
    def is_atari(self) -> bool:
        """Say whether the env is an Atari game with pronk's preprocessing."""
        return isinstance(self.source, EnvSpec) and str(self.source.entry_point).startswith("pronk.envs.atari")

    @property
    def vector_only(self) -> bool:
        return self.settings.batched or (isinstance(self.source, EnvSpec) and self.source.entry_point is None)

    @property
    def takes_index(self) -> bool:
        """Say whether the env takes an `env_index` that the user's own kwargs do not give."""
        given = self.source.kwargs if isinstance(self.source, EnvSpec) else {}
        return _takes(creator_of(self.source), INDEX) and INDEX not in self.settings.kwargs | given

    @property
    def wrapper_takes_index(self) -> bool:
        return any(_takes(wrapper, INDEX) and INDEX not in wrapper.keywords for wrapper in self.wrappers)

    def takes(self, kwarg: str) -> bool:
        """Say whether the env is made with a keyword argument of that name."""
        return kwarg in (*self.settings.kwargs, "max_episode_steps") or _takes(creator_of(self.source), kwarg)

    def as_compiled(self) -> "Recipe":
        return dataclasses.replace(self, compiled=True, programs=Programs())

    @contextmanager
    def open(self, count: int, first_index: int = 0) -> Iterator[Envs]:
        with self.copies(count, first_index) as copies:
            envs = self.as_columns(copies)
            yield envs
            envs.to_python()  # Each env's `close` must find its attributes up to date.

    @contextmanager
    def copies(self, count: int, first_index: int = 0) -> Iterator[list[Any]]:
        """Open the envs themselves, or one vector env. All are closed, even if one fails to open or to close."""
        with ExitStack() as stack:
            copies: list[Any] = []
            for index in range(1 if self.native else count):
                try:
                    if self.settings.batched:
                        copies.append(self._make_batched(count, first_index))
                    else:
                        copies.append(self._make_vector(count) if self.native else self.make_one(first_index + index))
                except Exception as error:
                    if not (copies or (self.settings.batched and count > 1)) or isinstance(error, PronkError):
                        raise
                    raise Refused(with_frames(self._second_copy_advice(count), error)) from error
                stack.callback(getattr(copies[-1], "close", lambda: None))
            yield copies

    def as_columns(self, copies: list[Any]) -> Envs:
        if self.settings.batched:
            from pronk.envs.adapters.batched import BatchedEnvs

            return BatchedEnvs(copies[0], self.reading, self.next_step)
        if self.native:
            return NativeEnvs(copies[0], self.reading)
        if self.compiled:
            from pronk.envs.compiled.vector import CompiledEnvs

            return CompiledEnvs(copies, self.reading, self.programs)
        if not self.settings.factory:
            return PythonEnvs(copies, self.reading, always_masks=not self.vectors_of_one)
        return (TurnEnvs if hasattr(copies[0], "agent_iter") else ParallelEnvs)(copies, self.reading)

    def make_one(self, index: int = 0) -> Any:
        kwargs = copy.deepcopy(self.settings.kwargs)  # An env may change or use up what it is given.
        if self.takes_index:
            kwargs[INDEX] = index
        if self.vectors_of_one:
            limited = not _takes(creator_of(self.source, vector=True), "max_episode_steps")
            limit = kwargs.pop("max_episode_steps", None) if limited else None
            env: Any = SingleCopy(self._make_vector(1, kwargs), self.settings.label, self.next_step)
            env = gym.wrappers.TimeLimit(env, limit) if limit else env
        elif isinstance(self.source, EnvSpec):
            # Both checks cost time on every step, and `envs/checks.py` has its own.
            env = gym.make(dataclasses.replace(self.source, order_enforce=False), disable_env_checker=True, **kwargs)
        else:
            limited = not (self.settings.factory or _takes(self.source, "max_episode_steps"))
            limit = kwargs.pop("max_episode_steps", None) if limited else None
            env = self._checked(self.source(**kwargs))
            env = gym.wrappers.TimeLimit(env, limit) if limit else env
        return self._wrapped(env, index)

    def _make_batched(self, count: int, index: int) -> gym.vector.VectorEnv:
        from pronk.envs.adapters.batched import Batched

        creator = creator_of(self.source, vector=True) or creator_of(self.source)
        label = self.settings.label
        if not _may_take(creator, "num_envs") or "num_envs" in self.settings.kwargs:
            raise Refused(
                f"env.vectorization=batched calls {label} with num_envs, from collection.num_envs. It must take that "
                "argument, and env.kwargs must not give it."
            )
        kwargs = (self.source.kwargs if isinstance(self.source, EnvSpec) else {}) | self.settings.kwargs
        if limit := getattr(self.source, "max_episode_steps", None):
            if not _takes(creator, "max_episode_steps"):
                raise Refused(f"{label} is registered with max_episode_steps. A batched env must take that argument.")
            kwargs = {"max_episode_steps": limit} | kwargs
        own = {INDEX: index} if _takes(creator, INDEX) else {}
        return Batched(self._wrapped(creator(num_envs=count, **own | copy.deepcopy(kwargs)), index), count, label)

    def _wrapped(self, env: Any, index: int) -> Any:
        for wrapper in self.wrappers:
            own = {INDEX: index} if _takes(wrapper, INDEX) else {}
            env = wrapper.func(env, **own | copy.deepcopy(wrapper.keywords))
        return env

    def _make_vector(self, count: int, kwargs: dict[str, Any] | None = None) -> gym.vector.VectorEnv:
        kwargs = copy.deepcopy(self.settings.kwargs) if kwargs is None else kwargs
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*AutoresetMode")  # `envs/adapters/autoreset.py` finds the mode out.
            return gym.make_vec(self.source, count, "vector_entry_point", **kwargs)  # type: ignore[arg-type]

    def _checked(self, env: Any) -> Any:
        label = self.settings.label
        several = hasattr(env, "possible_agents")
        if self.settings.factory and not several:
            raise Refused(f"env.factory={label} must return a PettingZoo env. For a Gymnasium env, set env.id={label}.")
        if not self.settings.factory and several:
            raise Refused(f"env.id={label} gives a PettingZoo env. Set env.factory={label} instead.")
        if not several and not isinstance(env, gym.Env):
            old = any(kind.__module__.startswith("gym.") for kind in type(env).__mro__)
            what = "an env with the old Gym API" if old else f"a {type(env).__name__}"
            raise Refused(f"env.id={label} gives {what}. It must extend gymnasium.Env.")
        return env

    def _second_copy_advice(self, count: int) -> str:
        if self.settings.batched:
            return (
                f"{self.settings.label} opened with num_envs=1, but then not with num_envs={count}. If a process can "
                "open it only once, set collection=ray_sync collection.workers=1."
            )
        return (
            f"{self.settings.label} opened once in this process, but not {count} times. If each copy needs a port or a "
            f"folder of its own, give its constructor an {INDEX} argument. If a process can hold only one, set "
            "collection=ray_sync with collection.workers equal to collection.num_envs."
        )


def creator_of(source: EnvSpec | Callable[..., Any], vector: bool = False) -> Any:
    entry = (source.vector_entry_point if vector else source.entry_point) if isinstance(source, EnvSpec) else source
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _may_take(creator: Callable[..., Any], argument: str) -> bool:
    parameters = inspect.signature(creator).parameters.values()
    return any(one.name == argument or one.kind == one.VAR_KEYWORD for one in parameters)


def _takes(creator: Callable[..., Any] | None, argument: str) -> bool:
    """Say whether `creator` names the argument. A subclass that passes `**kwargs` on takes what its base does."""
    while isinstance(creator, functools.partial):
        creator = creator.func
    for function in [kind.__init__ for kind in creator.__mro__] if isinstance(creator, type) else [creator]:  # type: ignore[misc]
        parameters = inspect.signature(function).parameters if function else {}
        if argument in parameters or not any(one.kind == one.VAR_KEYWORD for one in parameters.values()):
            return argument in parameters
    return False
