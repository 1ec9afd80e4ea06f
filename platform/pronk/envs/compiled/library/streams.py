"""Random numbers. Compiled code draws from the env's own bit generator, through NumPy's own functions in C."""

import math
import operator
import random
from typing import Any

import numpy as np

from pronk.envs.compiled.library.making import FLOAT, INT, ROWS, as_array, as_shape
from pronk.envs.compiled.library.primitives import (
    Item,
    broadcast,
    cast,
    fill_with,
    foreign,
    is_number,
    refuse,
    root,
    zeros,
)
from pronk.envs.compiled.registry import REPLACEMENTS, StandIn, replaces, stands_in_for, static
from pronk.internals.numpy import address_of, bit_generator_of

BINOMIAL_WORDS = 24  # at least the size of the struct in which NumPy keeps what it has worked out for one distribution


def draws(draw: Any, size: Any, dtype: Any, *parameters: Item) -> Any:
    """Return one draw, or an array of them if there is a size or a parameter is an array."""
    if size is None and all(is_number(one) for one in parameters):
        return draw(*parameters)
    arrays = tuple(as_array(one) for one in parameters)
    out = zeros(broadcast(*arrays)[0].shape if size is None else as_shape(size), dtype)
    fill_with(out, draw, *arrays)
    return out if out.ndim or size is not None else out.item()


def positive(value: Any) -> float:
    assert value > 0
    return float(value)


def not_negative(value: Any) -> float:
    assert value >= 0
    return float(value)


def unrepeatable() -> None:
    """Note that Python would take this step from the system's randomness, so that it cannot be compared."""
    root().buffers.is_unrepeatable[()] = True


@static
def filler_of(dtype: np.dtype) -> str:
    return f"random_bounded_{'bool' if dtype.kind == 'b' else f'uint{8 * dtype.itemsize}'}_fill"


class NumPyStream(StandIn):
    """The draws that NumPy's `Generator` and `RandomState` make in the same way."""

    is_stream = True
    bits: int

    def restore(self) -> Any:
        return self.original

    def join(self, other: Any) -> None:
        """Share the state of another stand-in for the same generator, and set it to that generator's."""

    def real(self, name: str, *parameters: Item) -> float:
        return foreign(name, "double", self.bits, *(float(one) for one in parameters))

    def unit(self) -> float:
        return self.real("random_standard_uniform")

    def below(self, count: Item) -> int:
        """Draw a whole number from 0 as `integers` or `randint` does."""
        raise NotImplementedError

    def whole(self, low: Item, high: Item) -> int:
        assert int(low) < int(high)
        return int(low) + self.below(int(high) - int(low))

    def wholes(self, low: Any, high: Any, size: Any, dtype: Any, is_masked: bool) -> Any:
        """Draw whole numbers. Narrow ones share the bits of one draw, so NumPy fills their array itself."""
        if dtype.itemsize >= 4:
            assert dtype.itemsize == 8 or np.all(np.less_equal(high, np.iinfo(dtype).max + 1))
            return draws(lambda first, end: cast(self.whole(first, end), dtype), size, dtype, low, high)
        out = zeros(() if size is None else as_shape(size), dtype)
        assert cast(low, dtype) == low <= cast(high - 1, dtype) == high - 1
        first = int(low) & ((1 << 8 * dtype.itemsize) - 1)
        foreign(filler_of(dtype), "void", self.bits, first, int(high - 1 - low), out.size, is_masked, out)
        return out[()] if size is None else out

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return draws(self.between, size, FLOAT, low, high)

    def between(self, low: Any, high: Any) -> float:
        span = float(high) - float(low)
        assert math.isfinite(span) and (span >= 0 or isinstance(self, np.random.RandomState))
        return float(low) + span * self.unit()

    def gauss(self) -> float:
        raise NotImplementedError

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda mean, spread: float(mean) + not_negative(spread) * self.gauss(), size, FLOAT, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda one, other: math.exp(self.normal(one, other)), size, FLOAT, mean, sigma)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return draws(self.one_poisson, size, INT, lam)

    def one_poisson(self, rate: Any) -> int:
        assert 0 <= rate < 1e18
        return foreign("random_poisson", "i64", self.bits, float(rate))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return draws(self.one_binomial, size, INT, n, p)

    def one_binomial(self, count: Any, chance: Any) -> int:
        assert count >= 0 and 0 <= chance <= 1 and not isinstance(count, np.floating)
        if isinstance(self, np.random.RandomState) and (count == 0 or chance == 0):
            self.unit()
        return foreign("random_binomial", "i64", self.bits, float(chance), int(count), zeros((BINOMIAL_WORDS,), INT))

    def multinomial(self, n: int, pvals: Any) -> Any:
        chances = np.array(pvals, FLOAT)
        assert (
            chances.ndim == 1
            and n >= 0
            and chances.min() >= 0
            and chances.max() <= 1
            and chances[:-1].sum() <= 1 + 1e-13
        )
        out = zeros(chances.shape, INT)
        foreign("random_multinomial", "void", self.bits, int(n), out, chances, len(out), zeros((BINOMIAL_WORDS,), INT))
        return out

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        assert np.all(np.less_equal(left, mode) & np.less_equal(mode, right) & np.less(left, right))
        return draws(lambda *corners: self.real("random_triangular", *corners), size, FLOAT, left, mode, right)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda one, other: self.real("random_laplace", one, not_negative(other)), size, FLOAT, loc, scale)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda one, other: self.real("random_gumbel", one, not_negative(other)), size, FLOAT, loc, scale)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda one, other: self.real("random_logistic", one, not_negative(other)), size, FLOAT, loc, scale)

    def one_exponential(self) -> float:
        raise NotImplementedError

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda mean: not_negative(mean) * self.one_exponential(), size, FLOAT, scale)

    def standard_exponential(self, size: Any = None) -> Any:
        return draws(self.one_exponential, size, FLOAT)

    def weibull(self, a: Any, size: Any = None) -> Any:
        return draws(lambda shape: self.one_exponential() ** (1 / positive(shape)), size, FLOAT, a)

    def one_gamma(self, shape: float) -> float:
        raise NotImplementedError

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(
            lambda one, other: not_negative(other) * self.one_gamma(not_negative(one)), size, FLOAT, shape, scale
        )

    def dirichlet(self, alpha: Any) -> Any:
        alpha = as_array(alpha, FLOAT)
        assert alpha.max() >= 0.1 and alpha.min() > 0  # NumPy uses another method if all are smaller.
        parts = self.gamma(alpha)
        return parts * (1 / sum(parts))

    def shuffle(self, x: Any) -> None:
        for last in range(len(x) - 1, 0, -1):
            _swap(x, last, foreign("random_interval", "i64", self.bits, last))

    def permutation(self, x: Any) -> Any:
        out = np.arange(operator.index(x)) if is_number(x) else np.array(x)
        self.shuffle(out)
        return out

    def distinct(self, count: int, size: int) -> Any:
        raise NotImplementedError

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        count = operator.index(a) if is_number(a) else len(a)
        if isinstance(self, np.random.RandomState) and not is_number(a):
            assert not isinstance(a[0], (*ROWS, np.ndarray))
        shape = () if size is None else as_shape(size)
        assert count > 0 and (replace or math.prod(shape) <= count)
        if p is None and replace:
            chosen = draws(lambda: self.below(count), size, INT)
        elif replace:
            totals = _cumulative(p, count)
            chosen = draws(lambda: int(np.searchsorted(totals, self.unit(), "right")), size, INT)
        else:
            each = (
                self.distinct(count, math.prod(shape))
                if p is None
                else self.distinct_by_weight(p, count, math.prod(shape))
            )
            chosen = int(each[0]) if size is None else each.reshape(shape)
        return chosen if is_number(a) else _chosen_from(a, chosen, a[0] if isinstance(a, ROWS) else 0)

    def distinct_by_weight(self, p: Any, count: int, size: int) -> Any:
        _cumulative(p, count)
        left = np.array(p, FLOAT)
        assert np.count_nonzero(left) >= size
        found: list[int] = []
        while len(found) < size:
            totals = np.cumsum(left)
            totals /= totals[-1]
            for _ in range(size - len(found)):
                index = int(np.searchsorted(totals, self.unit(), "right"))
                if left[index]:
                    found.append(index)
                    left[index] = 0
        return np.array(found, INT)


def _chosen_from(options: Any, chosen: Any, example: Any) -> Any:
    if is_number(example) or isinstance(example, (*ROWS, np.ndarray, str)):
        picked = as_array(options)[chosen]
        return picked.copy() if isinstance(picked, np.ndarray) else picked
    return options[chosen]


def _cumulative(p: Any, count: int) -> Any:
    chances = as_array(p)
    totals = np.cumsum(as_array(chances, FLOAT))
    assert chances.shape == (count,) and chances.min() >= 0
    assert abs(totals[-1] - 1) < (3e-4 if chances.dtype == np.float32 else 1e-8)
    return totals / totals[-1]


def _swap(row: Any, one: int, other: int) -> None:
    kept = row[one].copy() if isinstance(row, np.ndarray) else row[one]
    row[one] = row[other]
    row[other] = kept


@stands_in_for("numpy.Generator")
class Generator(NumPyStream):
    stands_for = np.random.Generator

    def __init__(self, original: np.random.Generator) -> None:
        self.original = original
        self.source = original.bit_generator
        self.spare = np.zeros(0)
        self.bits = address_of(self.source)

    def below(self, count: Item) -> int:
        return foreign("random_bounded_uint64", "i64", self.bits, 0, count - 1, 0, False)

    def gauss(self) -> float:
        return self.real("random_standard_normal")

    def one_exponential(self) -> float:
        return self.real("random_standard_exponential")

    def one_gamma(self, shape: float) -> float:
        return self.real("random_standard_gamma", shape)

    def of_either_width(self, name: str, size: Any, dtype: Any) -> Any:
        if np.dtype(dtype) == FLOAT:
            return draws(lambda: self.real(name), size, FLOAT)
        return draws(lambda: foreign(name + "_f", "float", self.bits), size, np.float32)

    def random(self, size: Any = None, dtype: Any = None) -> Any:
        return self.of_either_width("random_standard_uniform", size, dtype)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Any:
        return self.of_either_width("random_standard_normal", size, dtype)

    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = INT, endpoint: bool = False) -> Any:
        first, end = (0, low) if high is None else (low, high)
        drawn = self.wholes(first, np.add(end, 1) if endpoint else end, size, np.dtype(dtype), False)
        return drawn.item() if size is None and is_number(drawn) and (dtype is int or dtype is bool) else drawn

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return draws(lambda one, other: self.real("random_beta", positive(one), positive(other)), size, FLOAT, a, b)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return draws(lambda one: self.real("random_standard_t", positive(one)), size, FLOAT, df)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return draws(lambda one: self.real("random_chisquare", positive(one)), size, FLOAT, df)

    def pareto(self, a: Any, size: Any = None) -> Any:
        return draws(lambda one: self.real("random_pareto", positive(one)), size, FLOAT, a)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return draws(lambda one: self.real("random_rayleigh", not_negative(one)), size, FLOAT, scale)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        return draws(lambda one, other: self.real("random_vonmises", one, not_negative(other)), size, FLOAT, mu, kappa)

    def geometric(self, p: Any, size: Any = None) -> Any:
        assert np.all(np.less_equal(p, 1))
        return draws(lambda one: foreign("random_geometric", "i64", self.bits, positive(one)), size, INT, p)

    def zipf(self, a: Any, size: Any = None) -> Any:
        assert np.all(np.greater(a, 1))
        return draws(lambda one: foreign("random_zipf", "i64", self.bits, float(one)), size, INT, a)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        assert np.all(np.less_equal(p, 1) & np.greater(p, 1e-6))
        return draws(
            lambda one, other: foreign("random_negative_binomial", "i64", self.bits, positive(one), float(other)),
            size,
            INT,
            n,
            p,
        )

    def distinct(self, count: int, size: int) -> Any:
        """Draw distinct indices as NumPy does: by Floyd's method, or by a shuffle for many of a large range."""
        if count > 10_000 and size > count // 50:
            every = np.arange(count)
            for last in range(count - 1, max(count - size, 1) - 1, -1):
                _swap(every, last, self.below(last + 1))
            return every[count - size :].copy()
        out = zeros((size,), INT)
        for at in range(size):
            drawn = self.below(count - size + at + 1)
            out[at] = count - size + at if any(one == drawn for one in out[:at]) else drawn
        for last in range(size - 1, 0, -1):
            _swap(out, last, self.below(last + 1))
        return out


@stands_in_for("numpy.RandomState")
class RandomState(NumPyStream):
    stands_for = np.random.RandomState

    def __init__(self, original: np.random.RandomState) -> None:
        self.original = original
        self.source = bit_generator_of(original)
        self.bits = address_of(self.source)
        self.spare = np.zeros(2)  # whether a normal number is left from the last pair, and that number

    def join(self, other: Any) -> None:
        state: Any = self.original.get_state(legacy=False)
        self.spare = other.spare
        self.spare[:] = state["has_gauss"], state["gauss"]

    def restore(self) -> Any:
        self.original.set_state(self.source.state | {"has_gauss": int(self.spare[0]), "gauss": self.spare[1]})
        return self.original

    def seed(self, seed: Any = None) -> None:
        seed_again(seed)

    def below(self, count: Item) -> int:
        return foreign("random_interval", "i64", self.bits, count - 1)

    def gauss(self) -> float:
        """Draw a normal number by Marsaglia's polar method."""
        if self.spare[0]:
            result = float(self.spare[1])
            self.spare[:] = 0
            return result
        while True:
            x = 2.0 * self.unit() - 1.0
            y = 2.0 * self.unit() - 1.0
            square = x * x + y * y
            if 0.0 < square < 1.0:
                scale = math.sqrt(-2.0 * math.log(square) / square)
                self.spare[0] = 1
                self.spare[1] = scale * x
                return scale * y

    def one_exponential(self) -> float:
        return -math.log(1.0 - self.unit())

    def one_gamma(self, shape: float) -> float:
        """Draw by Marsaglia and Tsang's method, or for a shape under 1 by rejection from a power law."""
        if shape in (0.0, 1.0):
            return self.one_exponential() if shape else 0.0
        while shape < 1.0:
            unit = self.unit()
            room = self.one_exponential()
            tail = 0.0 if unit <= 1.0 - shape else -math.log((1 - unit) / shape)
            drawn = (unit if unit <= 1.0 - shape else 1.0 - shape + shape * tail) ** (1.0 / shape)
            if drawn <= room + tail:
                return drawn
        base = shape - 1.0 / 3.0
        while True:
            normal = self.gauss()
            root = 1.0 + 1.0 / math.sqrt(9 * base) * normal
            if root > 0.0:
                cube = root * root * root
                unit = self.unit()
                square = normal * normal
                if unit < 1.0 - 0.0331 * square * square or math.log(unit) < 0.5 * square + base * (
                    1.0 - cube + math.log(cube)
                ):
                    return base * cube

    def one_beta(self, a: float, b: float) -> float:
        while a <= 1.0 and b <= 1.0:  # This loop is Johnk's method.
            x = self.unit() ** (1.0 / a)
            y = self.unit() ** (1.0 / b)
            if x + y <= 1.0:
                return x / (x + y)
        x = self.one_gamma(a)
        return x / (x + self.one_gamma(b))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return draws(lambda one, other: self.one_beta(positive(one), positive(other)), size, FLOAT, a, b)

    def one_geometric(self, chance: float) -> int:
        assert 0 < chance <= 1
        if chance >= 1 / 3:
            return foreign("random_geometric_search", "i64", self.bits, chance)
        return math.ceil(math.log1p(-self.unit()) / math.log(1 - chance))

    def geometric(self, p: Any, size: Any = None) -> Any:
        return draws(lambda one: self.one_geometric(float(one)), size, INT, p)

    def random(self, size: Any = None) -> Any:
        return draws(self.unit, size, FLOAT)

    random_sample = random

    def rand(self, *shape: Item) -> Any:
        return self.random(shape or None)

    def standard_normal(self, size: Any = None) -> Any:
        return draws(self.gauss, size, FLOAT)

    def randn(self, *shape: Item) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        first, end = (0, low) if high is None else (low, high)
        drawn = self.wholes(first, end, size, np.dtype(dtype), True)
        return drawn.item() if size is None and is_number(drawn) and (dtype is int or dtype is bool) else drawn

    def distinct(self, count: int, size: int) -> Any:
        return self.permutation(count)[:size]


@stands_in_for("random.Random")
class Random(StandIn):
    """The stand-in for Python's generator. That is a Mersenne Twister, so NumPy's MT19937 can hold its state."""

    stands_for = random.Random
    is_stream = True

    def __init__(self, original: random.Random) -> None:
        self.original = original
        self.spare = np.zeros(2)  # whether a normal number is left from the last pair, and that number
        self.source = np.random.MT19937(0)
        self.bits = address_of(self.source)

    def join(self, other: "Random") -> None:
        """Share the state of another stand-in for the same generator, and set it to that generator's."""
        _, (*key, position), spare = self.original.getstate()
        self.spare = other.spare
        self.spare[:] = spare is not None, spare or 0.0
        self.source = other.source
        self.source.state = {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": position}}
        self.bits = address_of(self.source)

    def restore(self) -> Any:
        state: Any = self.source.state["state"]
        self.original.setstate(
            (
                random.Random.VERSION,
                (*state["key"].tolist(), state["pos"]),
                float(self.spare[1]) if self.spare[0] else None,
            )
        )
        return self.original

    def seed(self, a: Any = None) -> None:
        seed_again(a)

    def random(self) -> float:
        return foreign("random_standard_uniform", "double", self.bits)

    def getrandbits(self, k: int) -> int:
        assert 0 < k < 64
        low = self.word()
        return low >> (32 - k) if k <= 32 else low | self.word() >> (64 - k) << 32

    def word(self) -> int:
        return foreign("random_bounded_uint64", "i64", self.bits, 0, 0xFFFFFFFF, 0, False)

    def below(self, count: int) -> int:
        assert count > 0
        width = 1
        while count >> width:
            width += 1
        while (drawn := self.getrandbits(width)) >= count:
            pass
        return drawn

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> Any:
        return self.choice(range(start) if stop is None else range(start, stop, step))

    def randint(self, a: Any, b: Any) -> Any:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[self.below(len(seq))]

    def shuffle(self, x: Any) -> None:
        for last in range(len(x) - 1, 0, -1):
            other = self.below(last + 1)
            x[last], x[other] = x[other], x[last]

    def sample(self, population: Any, k: int) -> Any:
        """Sample as Python does: from a shrinking pool if the population is small, and else by redrawing repeats."""
        count = len(population)
        assert 0 <= k <= count and isinstance(population, (*ROWS, str))
        chosen: list[int] = []
        if count <= 21 + (4 ** math.ceil(math.log(3 * k, 4)) if k > 5 else 0):
            pool = list(range(count))
            for left in range(count, count - k, -1):
                at = self.below(left)
                chosen.append(pool[at])
                pool[at] = pool[left - 1]
        while len(chosen) < k:
            if (at := self.below(count)) not in chosen:
                chosen.append(at)
        return [population[at] for at in chosen]

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        if weights is None:
            return [population[math.floor(self.random() * len(population))] for _ in range(k)]
        totals = np.cumsum(np.array(list(weights), FLOAT))
        assert len(totals) == len(population) and 0 < totals[-1] < math.inf
        return [population[np.searchsorted(totals[:-1], self.random() * totals[-1], "right")] for _ in range(k)]

    def gauss(self, mu: Item = 0.0, sigma: Item = 1.0) -> Any:
        """Draw a normal number by the method of Box and Muller."""
        drawn = float(self.spare[1])
        self.spare[0] = not self.spare[0]
        if self.spare[0]:
            angle = self.random() * math.tau
            radius = math.sqrt(-2.0 * math.log(1.0 - self.random()))
            drawn = math.cos(angle) * radius
            self.spare[1] = math.sin(angle) * radius
        return mu + drawn * sigma


# These are plain Python on top of `random()`, so Python's own code is translated.
for _name in ("uniform", "triangular", *(name for name in dir(random.Random) if name.endswith("variate"))):
    setattr(Random, _name, _function := getattr(random.Random, _name))
    REPLACEMENTS[_function] = _function


@replaces(np.random.seed)
def seed_again(seed: Any = None) -> None:
    """Leave a generator as it is, which is as good as seeding it from the system. Refuse any other seed."""
    if seed is not None:
        refuse("seeds a generator again as it runs")
    unrepeatable()


def _from_system(seed: Any, spare: Item) -> Any:
    """Return a spare generator, which will do as well as one that the system seeds. Refuse any other seed."""
    if seed is not None:
        refuse("makes a generator from a seed as it runs")
    unrepeatable()
    return spare


@replaces(np.random.default_rng)
def default_rng(seed: Any = None) -> Any:
    return _from_system(seed, root().spare_generator)


@replaces(np.random.RandomState)
def random_state(seed: Any = None) -> Any:
    return _from_system(seed, root().spare_random_state)


@replaces(random.Random)
def python_random(x: Any = None) -> Any:
    return _from_system(x, root().spare_random)
