"""Fixed scenarios to evaluate a policy on, from a CSV or YAML file. A row gives `reset`'s options and env kwargs."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pronk.config.files import read_yaml_with
from pronk.config.sections import MOST_EPISODES
from pronk.errors import Refused, explain_file_error

MOST_BYTES = 2**24
SEPARATORS = ",;\t"
WHOLE = re.compile(r"[-+]?(0|[1-9]\d*)")  # One with a leading zero is a name.
DECIMAL = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-?inf|NaN|nan")
WITH_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?|[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+|[-+]?\d{1,3}([\s']\d{3})+([.,]\d+)?"
)
PERCENT = re.compile(r"[-+]?[\d.,]+\s?%")
GROUPS = {"options": "options", "kwargs": "kwargs", "env.kwargs": "kwargs"}


class Word(str):
    """A YAML scalar that has no quotes."""


class TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves every scalar as text, and marks those without quotes as a `Word`."""

    def construct_scalar(self, node: Any) -> Any:
        return node.value if node.style else Word(node.value or "null")


@dataclass(frozen=True)
class Scenario:
    name: str
    seed: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    kwargs: dict[str, Any] = field(default_factory=dict)


def read_scenarios(source: str | Path | Sequence[Any], is_kwarg: Callable[[str], bool]) -> list[Scenario]:
    """Read scenarios. A key with no prefix is a kwarg if the env's constructor takes it, and otherwise an option."""
    where = str(source) if isinstance(source, str | Path) else "scenarios"
    rows = _read_rows(Path(source).expanduser()) if isinstance(source, str | Path) else list(source)
    if not 0 < len(rows) <= MOST_EPISODES:
        raise Refused(f"{where} must have from 1 to {MOST_EPISODES:,} scenarios, and has {len(rows):,}.")
    return [_scenario(row, number, is_kwarg, where) for number, row in enumerate(rows, 1)]


def _read_rows(path: Path) -> list[Any]:
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        content: Any = _numbers_in(read_yaml_with(path, TextLoader), str(path))
        content = content["scenarios"] if isinstance(content, dict) and list(content) == ["scenarios"] else content
        if isinstance(content, dict) and all(isinstance(row, dict) for row in content.values()):
            return [{"name": name} | row for name, row in content.items()]
        if not isinstance(content, list):
            raise Refused(f"{path} must be a list of scenarios, each of which begins with a dash: `- day: 3`.")
        return content
    try:
        if path.stat().st_size > MOST_BYTES:
            raise Refused(f"{path} is over the limit of {MOST_BYTES >> 20} MiB for a file of scenarios.")
        return list(_csv_rows(path.read_text("utf-8-sig"), path))
    except OSError as error:
        raise Refused(explain_file_error(error, path, "read")) from error
    except (UnicodeError, csv.Error) as error:
        raise Refused(f"{path} is not CSV in UTF-8 ({error}). In a spreadsheet, save it as CSV UTF-8.") from error


def _csv_rows(text: str, path: Path) -> Iterator[dict[str, Any]]:
    text = text.lstrip("\n")
    if text.count('"') % 2:
        raise Refused(f"{path} has a quotation mark that is never closed, which would swallow the rows after it.")
    first, _, rest = text.partition("\n")
    separator = max(SEPARATORS, key=first.count)
    lines = csv.reader(
        io.StringIO(rest if first.startswith("sep=") else text), delimiter=separator, skipinitialspace=True
    )
    rows = (cells for line in lines if any(cells := [cell.strip() for cell in line]))
    header = next(rows, [])
    for name in (name for name in header if name and header.count(name) > 1):
        raise Refused(f"{path} has two columns named {name}.")
    for name in (name for name in header if DECIMAL.fullmatch(name)):
        raise Refused(f"{path} must begin with a row of column names, and begins with {name}.")
    for cells in rows:
        where = f"{path}, line {lines.line_num + first.startswith('sep=')}"
        if any(cells[len(header) :]):
            raise Refused(f"{where} has more values than there are columns. Write a number as 0.5, or quote text.")
        if any(cell and not name for name, cell in zip(header[1:], cells[1:], strict=False)):
            raise Refused(f"{where} has a value in a column with no name.")
        # A first column with no name is pandas' index, and is left out.
        named = ((name, cell) for name, cell in zip(header, cells, strict=False) if name and cell)
        yield {
            name: cell if name.lower() == "name" else _value(cell, separator, f"{where}, {name}")
            for name, cell in named
        }


def _value(text: str, separator: str, where: str) -> Any:
    text = text.replace("\u2212", "-") if DECIMAL.fullmatch(text.replace("\u2212", "-")) else text
    if (
        GROUPED.fullmatch(text)
        or PERCENT.fullmatch(text)
        or (separator == ";" and GROUPED.fullmatch(text.replace(".", ",")))
    ):
        raise Refused(f"{where}: {text} could be more than one number. Write it plainly, as in 1250 or 1.25.")
    text = text.replace(",", ".") if WITH_COMMA.fullmatch(text) else text
    if WHOLE.fullmatch(text):
        return int(text)
    if DECIMAL.fullmatch(text):
        return float(text)
    if text.startswith(("[", "{")):
        try:
            return _numbers_in(yaml.load(text, TextLoader), where)
        except yaml.YAMLError as error:
            raise Refused(f"{where}: {text} is not a list such as [1, 2], or a mapping.") from error
    return {"true": True, "false": False, "null": None, "none": None, "~": None}.get(text.lower(), text)


def _numbers_in(value: Any, where: str) -> Any:
    """Read the plain words of a YAML document as a CSV file's cells. YAML itself would make 750 of 12:30."""
    if isinstance(value, dict):
        return {str(key): _numbers_in(one, where) for key, one in value.items()}
    if isinstance(value, list):
        return [_numbers_in(one, where) for one in value]
    return _value(str(value), ",", where) if isinstance(value, Word) else value


def _scenario(row: Any, number: int, is_kwarg: Callable[[str], bool], where: str) -> Scenario:
    if not isinstance(row, Mapping):
        raise Refused(f"{where}: scenario {number} must be keys with their values, as in `day: 3`, and is {row!r}.")
    row = {str(key).lower() if str(key).lower() in ("name", "seed") else key: value for key, value in row.items()}
    given: dict[str, dict[str, Any]] = {"options": {}, "kwargs": {}}
    for key, value in ((str(key), value) for key, value in row.items() if key not in ("name", "seed")):
        prefix, _, last = key.rpartition(".")
        if key in GROUPS and isinstance(value, Mapping):
            given[GROUPS[key]] |= value
        elif prefix in GROUPS:
            given[GROUPS[prefix]][last] = value
        else:
            given["kwargs" if is_kwarg(key) else "options"][key] = value
    seed = row.get("seed")
    if seed is not None and not (isinstance(seed, int | float) and seed >= 0 and float(seed).is_integer()):
        raise Refused(f"{where}: scenario {number} has the seed {seed!r}, which is not a whole number from 0.")
    return Scenario(str(row.get("name", number)), None if seed is None else int(seed), **given)
