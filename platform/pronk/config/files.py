"""Read YAML as people save it, within stated limits, and serve it to Hydra."""

import copy
import functools
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml.reader import Reader, ReaderError

from pronk.errors import Refused

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_NODES = 20_000  # after aliases are expanded
QUICK_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def built_in(folder: str) -> Path:
    """Locate `conf` or `experiments`, which is beside `platform/` in a checkout and inside the package in a wheel."""
    package = Path(__file__).resolve().parents[1]
    return (package.parents[1] if package.parent.name == "platform" else package) / folder


def read_yaml(path: Path) -> tuple[DictConfig, str]:
    """Return a file's keys, and its text."""
    return _read(path, _parsed)


def read_plain_yaml(path: Path) -> dict[str, Any]:
    return _read(path, _plain)[0]


def read_yaml_with(path: Path, loader: Any) -> Any:
    """Read a list or a mapping under a config file's limits."""

    def parse(text: str, path: Path) -> Any:
        _check_shape(text, path, lists=True)
        return yaml.load(text, loader)

    return _read(path, parse)[0]


def _read(path: Path, parse: Callable[[str, Path], Any]) -> tuple[Any, str]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Refused(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a config file.")
        text = Reader(data).prefix(len(data)).strip("\ufeff\0")  # YAML decodes UTF-8, or UTF-16 with a BOM.
        keys = copy.deepcopy(parse(text, path))
    except ReaderError as error:
        raise Refused(
            f"{path} is not UTF-8 text: {error.reason}, at position {error.position}. Save it with the encoding UTF-8."
        ) from error
    except (OSError, yaml.YAMLError, OmegaConfBaseException, ValueError, TypeError) as error:
        raise Refused(f"{path} cannot be read: {' '.join(str(error).split())}") from error
    return keys, text


@functools.lru_cache(maxsize=256)
def _parsed(text: str, path: Path) -> Any:
    """Parse a file once. Parsing is most of the time that a short job takes to start, and all read the same files."""
    _check_shape(text, path)
    return OmegaConf.create(text)


@functools.lru_cache(maxsize=2048)
def _plain(text: str, path: Path) -> Any:
    """Parse a file into plain values once, since a sweep reads each job's config many times.

    libyaml is far quicker than OmegaConf, so it is used wherever the two would read the same.
    """
    with suppress(yaml.YAMLError):
        _check_shape(text, path, QUICK_LOADER)
        if _is_unambiguous(yaml.compose(text, QUICK_LOADER)):
            return yaml.load(text, QUICK_LOADER)
    return OmegaConf.to_container(_parsed.__wrapped__(text, path))


def _is_unambiguous(node: yaml.Node | None) -> bool:
    """Return whether a node has only plain values, no key twice, and no text such as 1e3 that OmegaConf converts."""
    if node is None or node.tag.rpartition(":")[2] not in ("map", "seq", "str", "int", "float", "bool", "null"):
        return False
    if isinstance(node, yaml.ScalarNode):
        return bool(node.style) or not (node.tag.endswith(":str") and re.fullmatch(r"[-+.\d_eE]+", node.value))
    if isinstance(node, yaml.SequenceNode):
        return all(map(_is_unambiguous, node.value))
    is_plain = all(_is_unambiguous(one) for pair in node.value for one in pair)
    return is_plain and len({str(key.value) for key, _ in node.value}) == len(node.value)


def _check_shape(text: str, path: Path, loader: Any = yaml.SafeLoader, lists: bool = False) -> None:
    """Measure the document from the parser's events, before anything is built or expanded."""
    nodes = 0
    opened: list[tuple[Any, int]] = []  # each open collection's anchor, and the count at its start
    sizes: dict[Any, int] = {}
    outermost = yaml.CollectionStartEvent if lists else yaml.MappingStartEvent
    for event in yaml.parse(text, loader):
        if not nodes and isinstance(event, yaml.NodeEvent) and not isinstance(event, outermost):
            if getattr(event, "value", None) == "":
                continue
            raise Refused(f"{path} must hold keys and values, written key: value.")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.AliasEvent):
            endless = any(anchor == event.anchor for anchor, _ in opened)
            nodes += MAX_NODES + 1 if endless else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            nodes += 1
        if len(opened) > MAX_DEPTH:
            raise Refused(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")
        if nodes > MAX_NODES:
            raise Refused(f"{path} expands to more than the limit of {MAX_NODES:,} values.")


class Source(ConfigSource):
    """A config folder. Its `experiment` group also takes in the `experiments` folder beside it."""

    @staticmethod
    def scheme() -> str:
        return "pronk"

    def _places(self, config_path: str) -> list[Path]:
        group, _, rest = config_path.partition("/")
        beside = [Path(self.path).parent / "experiments" / rest] if group == "experiment" else []
        return [Path(self.path) / config_path, *beside]

    def file(self, config_path: str) -> Path | None:
        return next((p for p in self._places(self._normalize_file_name(config_path)) if p.is_file()), None)

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.file(config_path)
        if path is None:
            raise ConfigLoadError(f"Config not found: {config_path}")
        keys, text = read_yaml(path)
        header = self._get_header_dict(text)
        if config_path.startswith(("experiment/", "sweep/")):
            if not keys:
                raise Refused(f"{path} is empty, so it would change nothing.")
            header["package"] = header["package"] or "_global_"  # the only package that makes sense there
        return ConfigResult(config=keys, path=self.full_path(), provider=self.provider, header=header)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return any(place.is_dir() for place in self._places(config_path))

    def is_config(self, config_path: str) -> bool:
        return self.file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        files = [file.relative_to(place) for place in self._places(config_path) for file in place.rglob("*.yaml")]
        return sorted({file.with_suffix("").as_posix() for file in files})
