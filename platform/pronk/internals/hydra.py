"""Hydra: composing with a loader of pronk's own. The public `compose` needs the global one, which may be the user's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from omegaconf import DictConfig


def plain_value(parsed: Any) -> Any:
    """Convert one of a sweep's choices to a plain value, as `Override.value` does for a single one."""
    return Override._convert_value(parsed)


class _Counting(CachingConfigRepository):
    """A repository that counts how often each file is asked for."""

    def __init__(self, delegate: Any) -> None:
        super().__init__(delegate)
        self.loads = Counter[str]()

    def load_config(self, config_path: str) -> Any:
        self.loads[config_path] += 1
        return super().load_config(config_path)


class Loader:
    """A config loader with its own search path, apart from Hydra's global one."""

    def __init__(self, places: Sequence[str]) -> None:
        Plugins.instance()  # This registers the kinds of config source.
        search_path = ConfigSearchPathImpl()
        for place in places:
            search_path.append("main", place)
        search_path.append("schema", "structured://")
        self._loader = ConfigLoaderImpl(search_path)
        self.repository = self._loader.repository
        self._cached = _Counting(self.repository)

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def defaults(self, name: str, choices: Sequence[Override]) -> tuple[list[Any], dict[str, Any]]:
        """Return the files that are to be merged, in order, and each group's option."""
        self._cached = _Counting(self.repository)  # Merging changes the configs that the old cache has kept.
        found = create_defaults_list(self._cached, name, list(choices), prepend_hydra=False, skip_missing=False)
        return found.defaults, found.overrides.known_choices

    def repeated(self) -> list[str]:
        """List the files in the cycle that has just made `defaults` raise `RecursionError`."""
        most = max(self._cached.loads.values(), default=0)
        return [path for path, count in self._cached.loads.items() if most > 10 and count > most / 2]

    def merged(self, files: list[Any]) -> DictConfig:
        return self._loader._compose_config_from_defaults_list(files, self._cached)
