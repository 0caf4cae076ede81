"""The shapes of products."""

from ...storage import Shape, broadcast_shapes


def _check_inner(a: Shape, b: Shape) -> None:
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ValueError(f"shapes {a} and {b} do not match: the inner axes have lengths {a[-1]} and {inner}")


def dot_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape of ``numpy.dot(a, b)``, or raise ValueError."""
    if not a or not b:
        return a or b
    _check_inner(a, b)
    return a[:-1] + b[:-2] + (b[-1:] if len(b) > 1 else ())


def product_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape of ``a @ b``, or raise ValueError."""
    if not a or not b:
        raise ValueError(f"the {'right' if a else 'left'} operand is 0-d: use * to multiply by a scalar")
    _check_inner(a, b)
    try:
        stack = broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        stacks = f"the stacks {a[:-2]} and {b[:-2]} do not broadcast"
        raise ValueError(f"shapes {a} and {b} do not match: {stacks}") from None
    return stack + a[-2:-1] + (b[-1:] if len(b) > 1 else ())
