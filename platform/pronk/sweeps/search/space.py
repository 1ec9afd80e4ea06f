"""What a search draws from, and the job that a draw stands for."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from pronk.config.overrides import as_typed, parse_override, resolve
from pronk.config.schema import Config
from pronk.config.secrets import has_secret
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.sweeps.plan import Plan, Point


class Space:
    """A distribution for each axis of a search or a population, and the seeds that each trial runs on."""

    def __init__(self, plan: Plan, literal: bool = False) -> None:
        """Read the axes. A `literal` search draws the seed like any axis, and a constant in place of a schedule."""
        self.plan = plan
        self._literal = literal
        repeats = "seed" in plan.axes and not literal
        self.seeds: list[Point] = [{"seed": seed} for seed in plan.values("seed")] if repeats else [{}]
        self.distributions = _distributions(plan, [key for key in plan.axes if not (repeats and key == "seed")])

    def corners(self) -> list[Config]:
        """Return jobs that between them take every choice and both ends of every interval, to be checked up front."""
        ends: dict[str, Sequence[Any]] = {}
        for key, one in self.distributions.items():
            ends[key] = one.choices if isinstance(one, CategoricalDistribution) else (one.low, one.high)
        count = max(map(len, ends.values()))
        draws = [{key: str(each[min(i, len(each) - 1)]) for key, each in ends.items()} for i in range(count)]
        return [self.plan.config(self.point(draw) | self.seeds[0]) for draw in draws]

    def point(self, draw: Point) -> Point:
        """Turn a draw into a job's point. A number drawn for a schedule scales it, so that a rate keeps its decay."""
        values: dict[str, Any] = {key: parse_override(f"{key}={typed}").value() for key, typed in draw.items()}
        numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
        if self._literal or not numbers:
            return draw
        composer = self.plan.composer
        others = {key: typed for key, typed in draw.items() if key not in numbers}
        traits = composer.traits(self.plan.config(draw | self.seeds[0]))
        tree = composer.unresolved(self.plan.overrides(others), traits)
        usual = flatten(resolve({name: one for name, one in tree.items() if name != "hydra"}))
        point = dict(draw)
        for key, drawn in numbers.items():
            schedule = usual.get(key)
            is_schedule = isinstance(schedule, list) and schedule and all(isinstance(one, list) for one in schedule)
            if is_schedule and not key.startswith("env.") and (peak := max(float(y) for _, y in usual[key])):
                ends = {usual["total_steps"]: "${total_steps}"}
                point[key] = as_typed(
                    [[ends.get(x, x), float(f"{drawn * float(y) / peak:.4g}")] for x, y in usual[key]]
                )
        return point


def _distributions(plan: Plan, keys: Sequence[str]) -> dict[str, Any]:
    """Convert each axis: `interval(a, b)`, `int(interval(a, b))`, `tag(log, interval(a, b))`, a range or choices."""
    space: dict[str, BaseDistribution] = {}
    for key in keys:
        axis = plan.axes[key]
        sweep: Any = axis.value()
        if has_secret(axis):
            raise Refused(f"{key} has a secret, which a search would have to store. Give it one value.")
        try:
            if isinstance(sweep, IntervalSweep):
                kind: Any = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
                space[key] = kind(sweep.start, sweep.end, log="log" in sweep.tags)
            elif isinstance(sweep, RangeSweep) and all(
                isinstance(n, int) for n in (sweep.start, sweep.stop, sweep.step)
            ):
                values = range(*map(int, (sweep.start or 0, sweep.stop or 0, sweep.step)))
                space[key] = IntDistribution(values[0], values[-1], step=values.step)
            else:
                space[key] = CategoricalDistribution(plan.values(key))
        except (ValueError, IndexError) as error:
            raise Refused(f"{key} cannot be searched: {error}") from error
    if not space:
        raise Refused("A search or a population needs an axis, such as 'algo.lr=tag(log,interval(1e-4,1e-2))'.")
    return space
