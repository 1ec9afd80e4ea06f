"""Choose the form in which a runner's agent acts."""

from collections.abc import Mapping

from pronk.agents.actors.tape_actor import TapeActor
from pronk.agents.blueprint import Blueprint
from pronk.compiler.play.function import Program
from pronk.interfaces import Actor
from pronk.system.guest import random_states_kept


def make_actor(
    blueprint: Blueprint,
    rows: int,
    device: str,
    compiled: bool,
    greedy: bool,
    dithers: bool,
    programs: Mapping[int, Program],
) -> Actor:
    """Make an actor. `programs` has steps traced elsewhere, by their rows. Using one does not load torch."""
    if rows in programs and not greedy:
        return TapeActor(programs[rows])
    from pronk.agents.actors.torch_actor import TorchActor
    from pronk.agents.actors.tracing import GuardedActor, built_in_program

    with random_states_kept():
        if not compiled or device != "cpu":
            return TorchActor(blueprint, device, greedy)
        if not blueprint.is_built_in:
            return GuardedActor(blueprint, greedy)
        program = built_in_program(blueprint, rows, greedy, dithers)
        return TapeActor(program) if program else TorchActor(blueprint, device, greedy)
