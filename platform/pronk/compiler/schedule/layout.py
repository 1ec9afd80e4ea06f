"""Copy or transpose each product, so that its right, bias and result have the contiguous rows that the kernel needs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from pronk.compiler.program import Buffer, Expr, Loop, Product, Statement, View
from pronk.kernels.matrix import LANES

ROWS, COLUMNS, DEPTH = range(3)
CONFLICT_STRIDE = 128  # Rows that are a multiple of this many floats apart compete for a few sets of the cache.
PADDING = 16


def product_cost(rows: int, columns: int, depth: int) -> float:
    """Estimate a product's vector multiplications. Columns that do not fill two vectors go at half the rate."""
    wide, rest = divmod(columns, 2 * LANES)
    return rows * (depth + 8) * (2 * wide + 2 * math.ceil(rest / LANES))


def laid_out(statements: Sequence[Statement]) -> Iterator[Statement]:
    versions: Counter[Buffer] = Counter()
    packed: dict[tuple, Expr] = {}
    uses = Counter(_matrix(load) for one in statements if isinstance(one, Product) for load in one.values)
    for one in statements:
        if isinstance(one, Product):
            ways = [one] if one.values[0].args else [one, _transposed(one)]
            product = min(ways, key=lambda way: _cost_with_copies(way, uses))
            shape = product.shape
            values = list(product.values)
            for index, down in ((1, DEPTH), (2, ROWS))[: len(values) - 1]:
                given = values[index]
                if not _has_rows(given, shape):
                    key = (given.place, down, shape[down], shape[COLUMNS], versions[given.place.buffer])
                    if key not in packed:
                        packed[key] = _with_rows(shape, down)
                        yield _copy(packed[key], given, shape, down)
                    values[index] = packed[key]
            (target,) = product.targets
            out = target if _has_rows(target, shape) else _with_rows(shape, ROWS)
            yield Product(shape, [out], values)
            if out is not target:
                yield _copy(target, out, shape, ROWS)
        else:
            yield one
        versions.update(span.buffer for span in one.writes())


def _transposed(product: Product) -> Product:
    rows, columns, depth = product.shape

    def swap(node: Expr) -> Expr:
        down, across, deep = node.place.strides
        return node.moved(node.place.offset, (across, down, deep))

    swapped = product.rewritten(swap, (columns, rows, depth))
    left, right, *bias = swapped.values
    return Product(swapped.shape, swapped.targets, [right, left, *bias])


def _has_rows(load: Expr, shape: Sequence[int]) -> bool:
    return shape[COLUMNS] == 1 or load.place.strides[COLUMNS] == 1


def _with_rows(shape: Sequence[int], down: int) -> Expr:
    """Make a matrix whose rows follow each other along the axis `down`."""
    stride = shape[COLUMNS] + PADDING * (shape[COLUMNS] % CONFLICT_STRIDE == 0)
    strides = {down: stride, COLUMNS: 1}
    return View.dense("float32", (shape[down], stride)).load().moved(0, [strides.get(axis, 0) for axis in range(3)])


def _copy(target: Expr, source: Expr, shape: Sequence[int], down: int) -> Loop:
    return Loop(tuple(size if axis in (down, COLUMNS) else 1 for axis, size in enumerate(shape)), [target], [source])


def _matrix(load: Expr) -> tuple[Buffer, int]:
    return load.place.buffer, load.place.offset


def _cost_with_copies(product: Product, uses: Counter[tuple[Buffer, int]]) -> float:
    """Estimate the cost of a product and of the copies that it needs.

    One copy of a matrix serves about half of the products that read it, since the rest are their gradients.
    """
    rows, columns, depth = product.shape
    _, right, *bias = product.values
    copied = depth * columns * (not _has_rows(right, product.shape)) / max(1, uses[_matrix(right)] // 2)
    copied += rows * columns * sum(not _has_rows(one, product.shape) for one in (*product.targets, *bias))
    return product_cost(*product.shape) + 3 * copied
