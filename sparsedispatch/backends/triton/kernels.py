"""The kernels. Dense arrays are C-contiguous, with rows of ``HEADS * FEATURES`` elements.

Results are float32 or float64, and every operand is converted to that as it is read. Offsets into dense
arrays are 64-bit. Loops over loaded bounds use ``while``: the interpreter of Triton 3.6 cannot run a ``for``.

The two reductions take *pieces*: runs of entries of one row, which `layouts.Pieces` describes. Each line of
a program's tile is a *pair* of a piece and a head, so it has one weight at each step. The lines are walked
side by side, and each element of a result is folded by one thread, in stored order.

A model has few shapes of row, so each is compiled apart. That gives wide loads and cheap divisions.
"""

import triton
import triton.language as tl


@triton.jit
def _my_pieces(
    starts,
    lengths,
    targets,
    count,
    HEADS: tl.constexpr,
    FEATURES: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Return this program's pieces and heads, its places within a row, and the mask of those that exist."""
    blocks = (FEATURES + BLOCK - 1) // BLOCK
    pair = (tl.program_id(0) // blocks).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    feature = ((tl.program_id(0) % blocks) * BLOCK + tl.arange(0, BLOCK))[None, :]
    piece, head = pair // HEADS, (pair % HEADS).to(tl.int32)
    exists = piece < count
    start = tl.load(starts + piece, mask=exists, other=0).to(tl.int64)
    length = tl.load(lengths + piece, mask=exists, other=0)
    target = tl.load(targets + piece, mask=exists, other=0).to(tl.int64)
    element = head[:, None] * FEATURES + feature
    return start, length, target, head, element, exists[:, None] & (feature < FEATURES)


@triton.jit
def _finish(out, partials, target, element, mask, values, WIDTH: tl.constexpr):
    """Write a whole row to `out`, and a part of one to the row of `partials` that is ``-1 - target``."""
    whole = (target >= 0)[:, None]
    offsets = tl.where(target >= 0, target, -1 - target)[:, None] * WIDTH + element
    tl.store(out + offsets, values, mask=mask & whole)
    tl.store(partials + offsets, values, mask=mask & ~whole)


@triton.jit(do_not_specialize=["count"])
def sum_pieces(
    starts,
    lengths,
    targets,
    sources,  # the row of `x` for each entry, or None if that is the entry's own number
    order,  # where each entry's weights are, or None if they are in order
    weights,  # or None
    x,
    winners,  # like `x`, or None. An element then counts for the entry alone that won it.
    indptr,  # from which the winners are counted
    out,
    partials,
    count,
    HEADS: tl.constexpr,
    FEATURES: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Sum ``weights[e] * x[sources[e]]`` over each piece."""
    start, length, target, head, element, exists = _my_pieces(
        starts, lengths, targets, count, HEADS, FEATURES, PAIRS, BLOCK
    )
    sums = tl.zeros((PAIRS, BLOCK), out.dtype.element_ty)
    longest = tl.max(length, axis=0)
    done = tl.zeros_like(longest)
    while done < longest:
        for step in tl.static_range(UNROLL):
            live = done + step < length
            mask = exists & live[:, None]
            entry = start + done + step
            source = entry
            if sources is not None:
                source = tl.load(sources + entry, mask=live, other=0).to(tl.int64)
            if order is not None:
                entry = tl.load(order + entry, mask=live, other=0).to(tl.int64)
            offsets = source[:, None] * (HEADS * FEATURES) + element
            if winners is not None:
                place = entry - tl.load(indptr + source, mask=live, other=0)
                mask = mask & (tl.load(winners + offsets, mask=mask, other=-1) == place[:, None])
            terms = tl.load(x + offsets, mask=mask, other=0).to(sums.dtype)
            if weights is not None:
                terms *= tl.load(weights + entry * HEADS + head, mask=live, other=0).to(sums.dtype)[:, None]
            if winners is not None:  # A weight that is not finite must not reach an element that it lost.
                terms = tl.where(mask, terms, 0)
            sums += terms
        done += UNROLL
    _finish(out, partials, target, element, exists, sums, HEADS * FEATURES)


@triton.jit(do_not_specialize=["count"])
def fold_pieces(
    starts,
    lengths,
    targets,
    sources,  # as in `sum_pieces`
    weights,  # or None
    x,
    entries,  # like `x`: the entry behind each element, if these are partial results. Otherwise None.
    out,
    partials,
    out_entries,  # like `out`, or None if the winning entries are not wanted
    partial_entries,
    count,
    LARGEST: tl.constexpr,
    HEADS: tl.constexpr,
    FEATURES: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Find the first largest or smallest ``weights[e] * x[sources[e]]`` of each piece. A nan beats all."""
    start, length, target, head, element, exists = _my_pieces(
        starts, lengths, targets, count, HEADS, FEATURES, PAIRS, BLOCK
    )
    best = tl.zeros((PAIRS, BLOCK), out.dtype.element_ty)
    steps = tl.full((PAIRS, BLOCK), -1, tl.int32)  # how far into the piece the best term is
    longest = tl.max(length, axis=0)
    done = tl.zeros_like(longest)
    while done < longest:
        for step in tl.static_range(UNROLL):
            live = done + step < length
            mask = exists & live[:, None]
            entry = start + done + step
            source = entry
            if sources is not None:
                source = tl.load(sources + entry, mask=live, other=0).to(tl.int64)
            offsets = source[:, None] * (HEADS * FEATURES) + element
            terms = tl.load(x + offsets, mask=mask, other=0).to(best.dtype)
            if weights is not None:
                terms *= tl.load(weights + entry * HEADS + head, mask=live, other=0).to(best.dtype)[:, None]
            beats = terms > best if LARGEST else terms < best
            wins = mask & ((steps < 0) | beats | ((terms != terms) & (best == best)))
            best = tl.where(wins, terms, best)
            steps = tl.where(wins, done + step, steps)
        done += UNROLL
    _finish(out, partials, target, element, exists, best, HEADS * FEATURES)
    if out_entries is not None:
        found = start[:, None] + steps
        if entries is not None:
            found = tl.load(entries + found * (HEADS * FEATURES) + element, mask=exists, other=0).to(tl.int64)
        found = tl.where(steps < 0, -1, found).to(out_entries.dtype.element_ty)
        _finish(out_entries, partial_entries, target, element, exists, found, HEADS * FEATURES)


@triton.jit(do_not_specialize=["count"])
def dot_edges(
    rows,
    columns,
    a,
    b,
    winners,  # like `a`, or None. An element then counts for the entry alone that won it.
    indptr,
    out,
    count,  # of pairs of an entry and a head
    HEADS: tl.constexpr,
    FEATURES: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Write ``a[rows[e], head] @ b[columns[e], head]``."""
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    live = pair < count
    entry, head = pair // HEADS, pair % HEADS
    row = tl.load(rows + entry, mask=live, other=0).to(tl.int64)
    column = tl.load(columns + entry, mask=live, other=0).to(tl.int64)
    left, right = (row * HEADS + head) * FEATURES, (column * HEADS + head) * FEATURES
    sums = tl.zeros((PAIRS, BLOCK), out.dtype.element_ty)
    for done in range(0, FEATURES, BLOCK):
        feature = (done + tl.arange(0, BLOCK))[None, :]
        mask = live[:, None] & (feature < FEATURES)
        if winners is not None:
            place = entry - tl.load(indptr + row, mask=live, other=0)
            mask = mask & (tl.load(winners + left[:, None] + feature, mask=mask, other=-1) == place[:, None])
        ours = tl.load(a + left[:, None] + feature, mask=mask, other=0).to(sums.dtype)
        sums += ours * tl.load(b + right[:, None] + feature, mask=mask, other=0).to(sums.dtype)
    tl.store(out + pair, tl.sum(sums, axis=1), mask=live)


@triton.jit(do_not_specialize=["count"])
def rescale_edges(
    rows, values, totals, shares, out, count, STEP: tl.constexpr, HEADS: tl.constexpr, PAIRS: tl.constexpr
):
    """Combine each edge value with the total of its row and head, as a STEP of the softmax does."""
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    live = pair < count
    row = tl.load(rows + pair // HEADS, mask=live, other=0).to(tl.int64)
    total = tl.load(totals + row * HEADS + pair % HEADS, mask=live, other=1)
    value = tl.load(values + pair, mask=live, other=0).to(total.dtype)
    if STEP == "exp":
        result = tl.exp(value - total)
    elif STEP == "divide":
        result = value / total
    else:
        result = tl.load(shares + pair, mask=live, other=0).to(total.dtype) * (value - total)
    tl.store(out + pair, result, mask=live)


@triton.jit(do_not_specialize=["count"])
def take_winners(winners, columns, indptr, x, weights, out, count, width, features, BLOCK: tl.constexpr):
    """Write the term of each element's winner, and 0 in an empty row."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    element = place % width
    winner = tl.load(winners + place, mask=place < count, other=-1)
    won = winner >= 0
    entry = tl.load(indptr + place // width, mask=won, other=0).to(tl.int64) + winner
    column = tl.load(columns + entry, mask=won, other=0).to(tl.int64)
    weight = tl.load(weights + entry * (width // features) + element // features, mask=won, other=0)
    value = tl.load(x + column * width + element, mask=won, other=0)
    dtype = out.dtype.element_ty
    tl.store(out + place, weight.to(dtype) * value.to(dtype), mask=place < count)


@triton.jit
def _not_finite(values):
    wide = values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)
    return ((wide != wide) | (tl.abs(wide) == float("inf"))).to(tl.int64)


@triton.jit(do_not_specialize=["count"])
def count_not_finite(ids, x, counts, count, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Add the nans and infs of each column of ``x[ids]``, or of `x` if `ids` is None, to `counts`."""
    blocks = tl.cdiv(width, BLOCK)
    row = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    element = (tl.program_id(0) % blocks) * BLOCK + tl.arange(0, BLOCK)
    live = row < count
    if ids is not None:
        row = tl.load(ids + row, mask=live, other=0).to(tl.int64)
    mask = live[:, None] & (element < width)[None, :]
    found = tl.sum(
        _not_finite(tl.load(x + row[:, None] * width + element[None, :], mask=mask, other=0)), axis=0
    )
    tl.atomic_add(counts + element, found, mask=found > 0)  # Integers add up alike in any order.


@triton.jit(do_not_specialize=["count"])
def mark_absent_nans(indptr, sources, x, counts, out, count, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Write nan where a row's entries meet fewer nans and infs than `counts` says that the column holds.

    A program ends at once if its columns hold none, so only a product that is spoilt walks the rows.
    """
    blocks = tl.cdiv(width, BLOCK)
    element = (tl.program_id(0) % blocks) * BLOCK + tl.arange(0, BLOCK)
    held = tl.load(counts + element, mask=element < width, other=0)
    if tl.max(held, axis=0) > 0:
        row = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
        exists = (row < count)[:, None] & (element < width)[None, :]
        start = tl.load(indptr + row, mask=row < count, other=0).to(tl.int64)
        length = tl.load(indptr + row + 1, mask=row < count, other=0).to(tl.int64) - start
        met = tl.zeros((ROWS, BLOCK), tl.int64)
        longest = tl.max(length, axis=0)
        done = tl.zeros_like(longest)
        while done < longest:
            source = tl.load(sources + start + done, mask=done < length, other=0).to(tl.int64)
            mask = exists & (done < length)[:, None]
            met += _not_finite(tl.load(x + source[:, None] * width + element[None, :], mask=mask, other=0))
            done += 1
        nans = tl.full((ROWS, BLOCK), float("nan"), out.dtype.element_ty)
        tl.store(out + row[:, None] * width + element[None, :], nans, mask=exists & (met < held[None, :]))
