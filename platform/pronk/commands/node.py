"""`pronk node`: run a node of a Ray cluster."""

from pronk.processes.cluster.start import run_node


def node(arguments: list[str]) -> int:
    run_node(arguments)
    return 0
