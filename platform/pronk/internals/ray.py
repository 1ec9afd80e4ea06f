"""Ray: starting it without the parts that contact the outside, or that would outlive a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

from pronk.system.process import patched


def without_api_server(loopback: bool) -> AbstractContextManager[None]:
    """Keep Ray's API server from starting. Also set what Ray reads from its variables only once, on import."""
    from ray._private import node, ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = not loopback
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    return patched(node.Node, "start_api_server", lambda *args, **kwargs: None)


def without_sigterm_handler() -> AbstractContextManager[None]:
    """Keep Ray from installing its SIGTERM handler, which would exit on the spot with status 15 or 1."""
    from ray._private import utils

    return patched(utils, "set_sigterm_handler", lambda handler: None)


@contextmanager
def embedded(change: Callable[[list[str]], list[str]]) -> Iterator[None]:
    """Have Ray start with no autoscaler, and pass the command of each of its processes through `change`."""
    from ray._private import node, services

    start = services.start_ray_process

    def start_changed(command: list[str], *args: Any, **kwargs: Any) -> Any:
        return start(change(command), *args, **kwargs)

    no_autoscaler = patched(node.Node, "start_monitor", lambda *args, **kwargs: None)
    with no_autoscaler, patched(services, "start_ray_process", start_changed):
        yield


def start_node(arguments: Sequence[str], name: str) -> None:
    """Run `ray start` in this process."""
    from ray.scripts import scripts

    # The switch that keeps Ray on loopback would also make this one command refuse to join a head.
    constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    with patched(scripts, "ray_constants", constants):
        scripts.start.main(list(arguments), prog_name=name)
