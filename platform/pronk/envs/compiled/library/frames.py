"""pandas tables that are only read. Labels can be used if the rows are numbered in order, as they are by default."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.library.making import as_array
from pronk.envs.compiled.library.primitives import (
    Item,
    address_of,
    cast,
    deferred,
    is_known,
    is_number,
    is_unrolled,
    new_object,
    refuse,
    slice_bounds,
)
from pronk.envs.compiled.registry import StandIn, lazy, stands_in_for, static
from pronk.envs.compiled.translation.operators import UFUNCS

PARTS_OF_A_DATE = ("year", "month", "day", "hour", "minute", "dayofweek", "day_of_week", "dayofyear")


def first_label(index: Any) -> int | None:
    """Return the label of the first row, if each next one is greater by 1."""
    if getattr(index, "step", None) == 1:
        return index.start
    is_counted = index.dtype.kind == "i" and len(index) and np.array_equal(index, np.arange(len(index)) + index[0])
    return int(index[0]) if is_counted else None


def as_column(series: Any) -> Any:
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_numpy() if is_plain else OtherColumn(series)


class OtherColumn:
    """A column of texts, dates or anything else that is not a number."""

    is_constant = True

    def __init__(self, series: Any) -> None:
        self.series = series
        self.count = len(series)
        self.is_dates = series.dtype.kind == "M" and not series.isna().any()
        self.has_few_texts = (
            series.dtype.kind == "O" and series.nunique() <= 64 and all(isinstance(one, str) for one in series.unique())
        )

    @lazy
    def texts(self) -> np.ndarray:
        return np.array(self.series.tolist())

    @lazy
    def parts(self) -> np.ndarray:
        return np.stack([getattr(self.series.dt, name).to_numpy(np.int64) for name in PARTS_OF_A_DATE], 1)

    def cell(self, row: int) -> Any:
        return self.series.iloc[row]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: Any) -> Any:
        if not is_number(row):
            refuse("takes several rows of a column that is not numbers")
        assert -self.count <= row < self.count
        if self.is_dates:
            date = new_object(Date)
            date.column = self
            date.row = row
            return date
        return self.texts[row] if self.has_few_texts else deferred(OtherColumn.cell, self, row)


class Date(StandIn):
    """One cell of a column of dates."""

    is_constant = True
    column: OtherColumn
    row: int

    def restore(self) -> Any:
        return self.column.series.iloc[self.row]

    def __getattr__(self, name: str) -> Any:
        return int(self.column.parts[self.row, PARTS_OF_A_DATE.index(name)]) if name in PARTS_OF_A_DATE else refuse()

    def weekday(self) -> int:
        return self.__getattr__("dayofweek")


class Lookup:
    """The indexer that `iloc`, `loc`, `iat` and `at` return."""

    def __init__(self, owner: Item, by: str) -> None:
        self.owner = owner
        self.by = by

    def __getitem__(self, key: Any) -> Any:
        return self.owner.by_label(key) if self.by == "label" else self.owner.by_position(key)


class Window:
    """Some rows of an index, or of a column that is not numbers."""

    def __init__(self, labels: Item, start: int, count: int) -> None:
        self.labels = labels
        self.start = start
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: Any) -> Any:
        if not is_number(position):
            refuse()
        assert -self.count <= position < self.count
        return self.labels[self.start + operator.index(position) % self.count]

    def restore_rows(self) -> Any:
        held = self.labels.series.array if isinstance(self.labels, OtherColumn) else self.labels
        return held[self.start : self.start + self.count]


class Labelled(StandIn):
    """The base of the stand-ins for pandas objects. `first` is the first row's label, if the labels count up by 1."""

    first: int | None

    @property
    def iloc(self) -> Any:
        return Lookup(self, "position")

    @property
    def loc(self) -> Any:
        return Lookup(self, "label")

    iat = iloc
    at = loc

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.values, dtype) if copy else as_array(self.values, dtype)  # type: ignore[attr-defined]

    def __array__(self) -> Any:
        return self.to_numpy()

    def __len__(self) -> int:
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise ValueError

    def __eq__(self, other: Any) -> Any:
        refuse()

    def position(self, label: Any) -> Any:
        if self.first is None:
            refuse("looks up a row by its label, in a table whose rows are not numbered in order")
        if isinstance(label, slice):
            assert label.step is None
            start = None if label.start is None else max(0, label.start - self.first)
            return slice(start, None if label.stop is None else max(0, label.stop - self.first + 1))
        if not is_number(label):
            refuse()
        assert 0 <= label - self.first < len(self)
        return operator.index(label - self.first)

    def first_of(self, start: int, step: int) -> Any:
        return self.first + start if self.first is not None and is_known(step) and step == 1 else None


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Any:
    def apply(self: Any, other: Any) -> Any:
        given = _in_pythons_type(other)
        return self.through_ufunc(ufunc, (given, self) if is_reflected else (self, given))

    return apply


class Series(Labelled):
    """A pandas Series.

    `rows` numbers its first row among those of all tables, so that two series can be seen to line up, or is -1.
    """

    ndim = 1

    def __init__(self, values: Item, first: Item, rows: int = -1) -> None:
        self.held = values
        self.first = first
        self.rows = rows

    def restore(self) -> Any:
        import pandas as pd

        values = self.held.restore_rows() if isinstance(self.held, Window) else self.held
        labels = [None] * len(values) if self.first is None else range(self.first, self.first + len(values))
        return pd.Series(values, labels)

    @property
    def values(self) -> Any:
        return self.held if isinstance(self.held, np.ndarray) else refuse()

    def __len__(self) -> int:
        return len(self.held)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __iter__(self) -> Iterator[Any]:
        for value in self.values:
            yield value.item()

    def __contains__(self, label: Any) -> bool:
        return refuse()

    def tolist(self) -> list[Any]:
        return list(self)

    to_list = tolist

    def like_this(self, values: Any) -> Any:
        assert values.shape == self.shape
        return Series(values, self.first, self.rows)

    def astype(self, dtype: Any) -> Any:
        return self.like_this(self.values.astype(dtype))

    def abs(self) -> Any:
        return self.like_this(np.abs(self.values))

    __abs__ = abs

    def __neg__(self) -> Any:
        return self.like_this(-self.values)

    def by_position(self, key: Any) -> Any:
        if is_number(key):
            return self.held[operator.index(key)] if not isinstance(key, bool) else refuse()
        if not isinstance(key, slice):
            return Series(self.values[key], None)
        start, step, _ = slice_bounds(key, len(self))
        return Series(
            self.values[key], self.first_of(start, step), self.rows + start if self.rows > 0 and step == 1 else -1
        )

    def by_label(self, key: Any) -> Any:
        return self.by_position(self.position(key))

    def __getitem__(self, key: Any) -> Any:
        return self.by_position(key) if isinstance(key, slice) else self.by_label(key)

    def through_ufunc(self, ufunc: Any, values: Any) -> Any:
        """Apply a ufunc to series, whose labels must be the same, since pandas lines series up by their labels."""
        for value in values:
            if hasattr(value, "iloc") and value is not self:
                if not hasattr(value, "through_ufunc"):
                    refuse()
                is_numbered_alike = value.first is not None and value.first == self.first
                assert len(value) == len(self) and (is_numbered_alike or value.rows == self.rows > 0)
        return self.like_this(ufunc(*(value.values if hasattr(value, "iloc") else value for value in values)))

    def _present(self) -> Any:
        present = self.values[~np.isnan(self.values)]
        assert len(present)
        return present

    def sum(self) -> Any:
        return self.values[~np.isnan(self.values)].sum()

    def mean(self) -> Any:
        return self._present().mean()

    def median(self) -> Any:
        return np.median(self._present())

    def std(self, *, ddof: int = 1) -> Any:
        return self._present().std(ddof=ddof)

    def var(self, *, ddof: int = 1) -> Any:
        return self._present().var(ddof=ddof)

    def min(self) -> Any:
        return self._present().min()

    def max(self) -> Any:
        return self._present().max()


for _name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(Series, f"__{_name}__", _operator(UFUNCS[getattr(operator, _name)]))
    setattr(Series, f"__r{_name}__", _operator(UFUNCS[getattr(operator, _name)], is_reflected=True))
    setattr(Series, f"__i{_name}__", Labelled.__eq__)  # That method refuses, so `+=` and the like do too.
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Series, f"__{_name}__", _operator(UFUNCS[getattr(operator, _name)]))


@static
def common_dtype(*dtypes: Any) -> Any:
    """Return the dtype that pandas gives a row, or None if its items keep their own types."""
    if any(one is None for one in dtypes) or len({one.kind == "b" for one in dtypes}) > 1:
        return None
    return np.result_type(*dtypes)


@static
def is_member(cls: str, name: str) -> bool:
    import pandas as pd

    return hasattr(getattr(pd, cls), name)


class Columns(Labelled):
    """Some named columns, each as long as the table that they came from."""

    data: dict[Any, Any]
    names: Any
    common: Any
    labels: Any  # the index, as a column

    def with_names(self, cls: type, names: Any) -> Any:
        result = new_object(cls)
        result.data = self.data
        result.names = names
        result.labels = self.labels
        if is_known(names):
            result.common = common_dtype(
                *(self.data[name].dtype if isinstance(self.data[name], np.ndarray) else None for name in names)
            )
        else:
            result.common = self.data[names[0]].dtype
            for name in names:
                result.common = common_dtype(result.common, self.data[name].dtype)
        return result

    def like_this(self, cls: type) -> Any:
        result = new_object(cls)
        result.data = self.data
        result.names = self.names
        result.common = self.common
        result.labels = self.labels
        return result

    def column(self, name: Any) -> Any:
        assert name in self.names
        return self.data[name] if isinstance(name, (str, int)) else refuse()


def _as_names(key: Any) -> Any:
    return tuple(key) if is_unrolled(key) else key


def _in_pythons_type(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class Row(Columns):
    """One row of a table, which pandas gives as a Series."""

    ndim = 1
    row: int

    def restore(self) -> Any:
        import pandas as pd

        columns = (self.data[name] for name in self.names)
        values = [one.series.iloc[self.row] if isinstance(one, OtherColumn) else one[self.row] for one in columns]
        return pd.Series(values, list(self.names), self.common or object)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            refuse()
        if isinstance(key, list):
            result = self.with_names(Row, _as_names(key))
            result.common = self.common
            result.row = self.row
            return result
        value = self.column(key)[self.row]
        return value if self.common is None else cast(value, self.common)

    by_label = __getitem__

    def by_position(self, key: Any) -> Any:
        return self[self.names[key]] if is_number(key) else refuse()

    def __getattr__(self, name: str) -> Any:
        return refuse() if is_member("Series", name) else self[name]

    def __iter__(self) -> Iterator[Any]:
        for name in self.names:
            yield self[name] if self.common is None else self[name].item()

    def __contains__(self, name: Any) -> bool:
        return name in self.names

    def tolist(self) -> list[Any]:
        return list(self)

    def get(self, key: Any, default: Item = None) -> Any:
        return self[key] if key in self.names else default

    def to_dict(self) -> Any:
        return {name: _in_pythons_type(self[name]) for name in self.names}

    def astype(self, dtype: Any) -> Any:
        result = self.like_this(Row)
        result.row = self.row
        result.common = np.dtype(dtype) if self.common is None or np.can_cast(dtype, self.common) else refuse()
        return result

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        if dtype is None and self.common is None:
            # pandas makes an array of objects, which acts like one of floats if they are all numbers.
            return np.array([float(self[name]) for name in self.names])
        return np.array([self[name] for name in self.names], self.common if dtype is None else dtype)

    @property
    def values(self) -> Any:
        return self.to_numpy()


class Frame(Columns):
    """A pandas DataFrame, as `count` rows from `start` of some columns."""

    ndim = 2
    start: int
    count: int

    def restore(self) -> Any:
        import pandas as pd

        rows = slice(self.start, self.start + self.count)
        columns = {name: self.data[name] for name in self.names}
        data = {
            name: one.series.array[rows] if isinstance(one, OtherColumn) else one[rows] for name, one in columns.items()
        }
        return pd.DataFrame(data, Window(self.labels, self.start, self.count).restore_rows())

    def __len__(self) -> int:
        return self.count

    @property
    def shape(self) -> tuple[int, int]:
        return self.count, len(self.names)

    @property
    def index(self) -> Any:
        return Window(self.labels, self.start, self.count)

    def _window(self, result: Item, start: int, count: int) -> Any:
        result.start = self.start + start
        result.count = count
        result.first = self.first_of(start, 1)
        return result

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.by_position(key)
        if isinstance(key, list):
            return self._window(self.with_names(Frame, _as_names(key)), 0, self.count)
        column = self.column(key) if isinstance(key, (str, int)) else refuse()
        if isinstance(column, np.ndarray):
            return Series(
                column[self.start : self.start + self.count], self.first, address_of(self.labels) + self.start
            )
        return Series(Window(column, self.start, self.count), self.first)

    def __getattr__(self, name: str) -> Any:
        return refuse() if is_member("DataFrame", name) else self[name]

    def by_position(self, key: Any) -> Any:
        if isinstance(key, tuple):
            rows, columns = key
            if isinstance(columns, list):
                return self[[self.names[column] for column in columns]].by_position(rows)
            return self[self.names[columns] if is_number(columns) else list(self.names[columns])].by_position(rows)
        if isinstance(key, slice):
            start, step, count = slice_bounds(key, self.count)
            assert step == 1
            return self._window(self.like_this(Frame), start, count)
        if not is_number(key):
            refuse()
        assert -self.count <= key < self.count
        row = self.like_this(Row)
        row.row = self.start + operator.index(key + self.count if key < 0 else key)
        return row

    def by_label(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return self.by_position(self._row_named(key) if isinstance(key, str) else self.position(key))
        rows, columns = key
        if isinstance(columns, slice):
            return self.by_label(rows) if columns.start is None and columns.stop is None else refuse()
        return self[columns].by_position(self._row_named(rows) if isinstance(rows, str) else self.position(rows))

    def _row_named(self, label: Item) -> int:
        (position,) = np.flatnonzero(self.labels.texts[self.start : self.start + self.count] == label)
        return int(position)

    @property
    def values(self) -> Any:
        out = np.zeros(
            self.shape,
            refuse("makes an array of columns that are not all numbers") if self.common is None else self.common,
        )
        for index, name in enumerate(self.names):
            out[:, index] = self.data[name][self.start : self.start + self.count]
        return out


def _name_classes() -> None:
    """Tell the stand-ins their pandas classes. pandas is slow to import, so this waits until an env has a table."""
    import pandas as pd

    Frame.stands_for = pd.DataFrame
    Series.stands_for = pd.Series
    Row.stands_for = pd.Series
    Date.stands_for = pd.Timestamp
    Window.stands_for = pd.Index  # type: ignore[attr-defined]
    Lookup.stands_for = type(pd.Series().loc)  # type: ignore[attr-defined]


def _of_columns(cls: type, frame: Any) -> Any:
    result: Any = object.__new__(cls)
    result.names = tuple(frame.columns) if frame.columns.is_unique else ()
    result.labels = as_column(frame.index.to_series())
    result.data = {name: as_column(frame[name]) for name in result.names}
    result.common = common_dtype(
        *(getattr(one, "dtype", None) for one in result.data.values()), *[None] * (not result.names)
    )
    return result


@stands_in_for("pandas.DataFrame")
def of_frame(frame: Any) -> Frame:
    _name_classes()
    result = _of_columns(Frame, frame)
    result.start = 0
    result.count = len(frame)
    result.first = first_label(frame.index)
    return result


@stands_in_for("pandas.Series")
def of_series(series: Any) -> Any:
    _name_classes()
    if not (len(series) and isinstance(series.index[0], str)):
        column = as_column(series)
        return Series(
            column if isinstance(column, np.ndarray) else Window(column, 0, len(series)), first_label(series.index)
        )
    result = _of_columns(Row, series.to_frame().T.infer_objects())
    result.common = series.dtype if series.dtype.kind in "biuf" else None
    result.row = 0
    return result
