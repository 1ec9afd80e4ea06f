"""Share a step's statements among threads. Each computes the same whoever runs it, so the bits never depend on them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pronk.compiler.codegen.functions import FUNCTIONS
from pronk.compiler.program import Buffer, Call, Loop, Product, Repeat, Span, Statement
from pronk.compiler.schedule.layout import product_cost

PART = 8192  # A part of a large statement writes at least this many numbers, as many as the nearest cache holds.
MOST_PARTS = 4
TILES = 24  # rows that fill whole tiles of a product, on any CPU
# These costs are in rough nanoseconds.
LONG = 200_000  # A product that takes longer is worth halving, however little it writes.
HAND_OVER = 300  # for one thread to learn that another is done
BYTE = 0.06  # for each byte that another thread wrote


@dataclass(eq=False)
class Task:
    """Statements that one thread runs in order, once the tasks that they need are done."""

    statements: list[Statement]
    cost: float
    needs: dict["Task", int] = field(default_factory=dict)  # each with the bytes that they have in common


def _cost(one: Statement) -> float:
    if isinstance(one, Repeat):
        return one.count * sum(map(_cost, one.body))
    if isinstance(one, Call):
        return 20_000
    if isinstance(one, Product):
        return 50 + 0.185 * product_cost(*one.shape)
    each = sum(0.25 if node.op in (*FUNCTIONS, "sqrt") else 0.012 for node in one.nodes)
    return 20 + math.prod(one.shape) * (0.07 + each)


def _parts(one: Statement) -> Iterator[Statement]:
    """Cut a statement along its first axis. Results of one size are cut alike, so that their parts form chains."""
    if isinstance(one, Call) or one.combine or not one.shape or any(target.args for target in one.targets):
        yield one
        return
    written = math.prod(one.shape[:2] if isinstance(one, Product) else one.shape)
    count = min(MOST_PARTS, 2 ** max(0, (written // PART).bit_length() - 1), one.shape[0])
    edges = [one.shape[0] * part // count for part in range(count + 1)]
    if count == 1 and isinstance(one, Product) and _cost(one) > LONG and one.shape[0] >= 2 * TILES:
        edges.insert(1, round(one.shape[0] / (2 * TILES)) * TILES)
    for start, stop in itertools.pairwise(edges):
        yield one if len(edges) == 2 else _rows_of(one, start, stop)


def _rows_of(loop: Loop, start: int, stop: int) -> Loop:
    return loop.rewritten(
        lambda node: node.moved(node.place.offset + start * node.place.strides[0], node.place.strides),
        (stop - start, *loop.shape[1:]),
    )


def make_tasks(statements: Sequence[Statement]) -> list[Task]:
    """List the tasks in an order that they could run in. A task joins its only need, if nothing else needs that."""
    tasks = [Task([part], _cost(part)) for one in statements for part in _parts(one)]
    _find_needs(tasks)
    users: dict[Task, list[Task]] = defaultdict(list)
    for task in tasks:
        for needed in task.needs:
            users[needed].append(task)
    homes: dict[Task, Task] = {}
    for task in tasks:
        before = next(iter(task.needs)) if len(task.needs) == 1 else None
        if before and len(users[before]) == 1:
            homes[task] = home = homes.get(before, before)
            home.statements += task.statements
            home.cost += task.cost
        else:
            task.needs = {homes.get(needed, needed): shared for needed, shared in task.needs.items()}
    return [task for task in tasks if task not in homes]


def _find_needs(tasks: Sequence[Task]) -> None:
    """Fill in each task's needs, leaving out those that another of its needs already waits for."""
    readers: dict[Buffer, list[tuple[Span, int]]] = defaultdict(list)
    writers: dict[Buffer, list[tuple[Span, int]]] = defaultdict(list)
    before: list[int] = []  # for each task, a bit for each that must end before it
    last_ordered = None
    for index, task in enumerate(tasks):
        (one,) = task.statements
        reads = set(one.reads())
        writes = set(one.writes())
        found: dict[int, int] = defaultdict(int)
        for spans, others in ((reads | writes, writers), (writes, readers)):
            for span in spans:
                for other, owner in others[span.buffer]:
                    if (shared := min(span.stop, other.stop) - max(span.start, other.start)) > 0:
                        found[owner] += shared
        if isinstance(one, Call) and one.ordered:
            found |= {} if last_ordered is None else {last_ordered: 0}
            last_ordered = index
        before.append(0)
        for owner in sorted(found, reverse=True):
            if not before[index] >> owner & 1:
                task.needs[tasks[owner]] = found[owner]
                before[index] |= before[owner] | 1 << owner
        for spans, own in ((reads, readers), (writes, writers)):
            for span in spans:
                own[span.buffer].append((span, index))


def make_lanes(tasks: Sequence[Task], threads: int) -> tuple[list[list[Task]], float]:
    """Return each thread's tasks in order, and the estimated time. Tasks with the most work after them go first."""
    ahead = {task: task.cost for task in tasks}
    for task in reversed(tasks):
        for needed in task.needs:
            ahead[needed] = max(ahead[needed], needed.cost + ahead[task])
    lanes: list[list[Task]] = [[] for _ in range(threads)]
    free = [0.0] * threads
    placed: dict[Task, tuple[int, float]] = {}

    def end_on(task: Task, lane: int) -> float:
        far = {needed: shared for needed, shared in task.needs.items() if placed[needed][0] != lane}
        ready = max([free[lane], *(placed[needed][1] + HAND_OVER for needed in far)])
        return ready + task.cost + BYTE * sum(far.values())

    for task in sorted(tasks, key=lambda task: -ahead[task]):
        end, lane = min((end_on(task, lane), lane) for lane in range(threads))
        lanes[lane].append(task)
        free[lane] = end
        placed[task] = lane, end
    return lanes, max(free)
