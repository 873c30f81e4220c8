"""C for every block but trees. Each function here returns the body of the block's C function.

A body reads `x`. It returns its result, or fills `out` if there are several.
"""

import numpy as np

from fixguard.blocks import Curve, Dense, Kernel, Neighbours, Squares
from fixguard.blocks.base import INT16_MAX, Ints
from fixguard.blocks.distances import Points
from fixguard_codegen.c.writer import (
    Operand,
    Writer,
    braced,
    loop,
    narrowest,
    plus,
    shifted,
    sum_type,
)

HELD_VALUES = 16  # So many 16-bit values can stay in a Cortex-M's registers through a loop.
UNROLLED_VALUES = 64


def _in_fours(step: str, count: int, row: str, last: str) -> tuple[list[str], list[str]]:
    """Lines for before a loop over rows, and lines that add `step`'s terms of a row to `sum`."""
    pieces = [("four", at) for at in range(0, count - 3, 4)]
    before, lines = [], []
    if count > UNROLLED_VALUES:
        term = f"sum = {step}_four(sum, load_four(x + 4 * i), {row} + 4 * i);"
        pieces, lines = [], loop("i", count // 4, [term])
    for width, at in [*pieces, *([("two", count // 4 * 4)] if count % 4 > 1 else [])]:
        values = f"load_{width}(x{plus(at)})"
        if count <= HELD_VALUES:
            before.append(f"const {width}_t x{at} = {values};")
            values = f"x{at}"
        lines.append(f"sum = {step}_{width}(sum, {values}, {row}{plus(at)});")
    if count % 2:
        before.append(f"const int32_t last = x[{count - 1}];")
        lines.append(f"sum += {last.format(f'{row}[{count - 1}]')};")
    return before, lines


def _each(count: int, kind: str, lines: list[str], result: str) -> list[str]:
    """Runs the lines for each output `j`."""
    if count > 1:
        return loop("j", count, [*lines, f"out[j] = ({kind}){result};"])
    return [line.replace("[j]", "[0]") for line in [*lines, f"return (int32_t){result};"]]


def dense(writer: Writer, name: str, block: Dense, x: Operand, kind: str) -> list[str]:
    total, count = sum_type(block.sum_bound(x.ranges)), len(block.bias)
    bias = plus(int(block.bias[0]))
    before: list[str] = []
    short = x.type == "int16_t" and np.abs(block.weights).max() <= INT16_MAX
    if writer.fast and short and total == "int32_t" and block.weights.ndim == 2 and x.length > 1:
        starts = block.bias << block.shift
        fields = {"weights": ("int16_t", block.weights), "start": ("int32_t", starts)}
        rows = writer.records(f"{name}_rows", fields, aligned=True)
        before, terms = _in_fours("dot", x.length, "weights", "last * {}")
        lines = [f"const int16_t *weights = {rows}[j].weights;", f"int32_t sum = {rows}[j].start;"]
        lines += terms
        bias = ""
    else:
        weights = writer.table(f"{name}_weights", block.weights)
        lines = [f"const {total} sum = ({total})x[j] * {weights}[j];"]
        if block.weights.ndim == 2:
            term = f"sum += ({total})x[i] * {weights}[j][i];"
            lines = [f"{total} sum = 0;", *loop("i", x.length, [term])]
        if count > 1 and np.ptp(block.bias):
            bias = f" + {writer.table(f'{name}_bias', block.bias)}[j]"
    value = shifted("sum", min(block.shift, 31) if total == "int32_t" else block.shift) + bias
    free = block.unclamped(x.ranges)
    if writer.fast and (total, block.low, block.high) == ("int32_t", 0, INT16_MAX):
        value = f"rectify({value})"
    elif free.low.min() < block.low or free.high.max() > block.high:
        value = f"clamp{total[3:5]}({value}, {block.low}, {block.high})"
    elif bias:
        value = f"({value})"
    return [*before, *_each(count, kind, lines, value)]


def _interpolated(writer: Writer, name: str, table: Ints, shift: int, at: str) -> list[str]:
    """Lines that set `height`."""
    heights = writer.table(f"{name}_curve", table)
    steepest = int(np.abs(np.diff(table)).max())
    rise, along, product = (sum_type(bound) for bound in (steepest, 1 << shift, steepest << shift))
    product = "int64_t" if along == "int64_t" else product
    part = shifted(f"({product})rise * along", shift)
    return [
        f"const int32_t index = (int32_t){shifted(at, shift)};",
        f"const {along} along = ({along})({at} & {(1 << shift) - 1});",
        f"const {rise} rise = ({rise}){heights}[index + 1] - {heights}[index];",
        f"const int32_t height = (int32_t)({heights}[index] + {part});",
    ]


def curve(writer: Writer, name: str, block: Curve, x: Operand, kind: str) -> list[str]:
    lines = [
        f"const int32_t at = (int32_t)x[j]{plus(-block.start)};",
        *_interpolated(writer, name, block.table, block.shift, "at"),
    ]
    return _each(x.length, kind, lines, "height")


def squares(block: Squares, x: Operand) -> list[str]:
    wide = "(int32_t)" if x.type == "int16_t" else "(int64_t)"
    later = f"x[i{plus(block.added)}]"
    return [
        "int64_t sum = 0;",
        *loop("i", block.added, [f"sum += {wide}x[i] * x[i];"]),
        *loop("i", x.length - block.added, [f"sum -= {wide}{later} * {later};"]),
        f"return (int32_t)clamp64({shifted('sum', block.shift)}, {-block.limit}, {block.limit});",
    ]


def _distances(
    writer: Writer, name: str, block: Points, x: Operand, power: int
) -> tuple[str, str, list[str], list[str]]:
    """The table's name, the type of a distance, lines for before a loop over points, and lines
    that set `sum` to the distance of point `j`."""
    gaps = block.gaps(x.ranges)
    total = sum_type((gaps**power).sum())
    short = x.type == "int16_t" and max(gaps.max(), np.abs(block.points).max()) <= INT16_MAX
    paired = writer.fast and short and power == 2 and x.length > 1
    fields = {
        "at": ("int16_t" if paired else narrowest(block.points), block.points),
        "weight": (narrowest(block.weights), block.weights),
    }
    points = writer.records(f"{name}_points", fields, aligned=paired)
    before: list[str] = []
    if paired:
        step = "gap" if total == "int32_t" else "long_gap"
        before, terms = _in_fours(step, x.length, f"{points}[j].at", "(last - {0}) * (last - {0})")
    else:
        wide = "(int64_t)" if gaps.max() > INT16_MAX else ""
        term = f"sum += {wide if total == 'int64_t' else ''}gap * gap;"
        gap = f"const int32_t gap = (int32_t)x[i] - {points}[j].at[i];"
        terms = loop("i", x.length, [gap, term if power == 2 else "sum += gap < 0 ? -gap : gap;"])
    return points, total, before, [f"{total} sum = 0;", *terms]


def kernel(writer: Writer, name: str, block: Kernel, x: Operand) -> list[str]:
    points, distance, before, lines = _distances(writer, name, block, x, 2)
    product = sum_type(int(np.abs(block.weights).max()) * int(block.table.max()))
    at = "(int64_t)sum" if distance == "int32_t" and block.spacing > 30 else "sum"
    add = [
        *_interpolated(writer, name, block.table, block.spacing, at),
        f"total += (int64_t)height * {points}[j].weight;"
        if product == "int64_t"
        else f"total += short_product(height, {points}[j].weight);",
    ]
    if block.end <= (block.gaps(x.ranges) ** 2).sum():
        add = braced(f"if (sum < {block.end}) {{", add)
    return [
        *before,
        "int64_t total = 0;",
        *loop("j", len(block.points), [*lines, *add]),
        f"return (int32_t){shifted('total', block.shift)};",
    ]


def neighbours(writer: Writer, name: str, block: Neighbours, x: Operand) -> list[str]:
    points, distance, before, lines = _distances(writer, name, block, x, block.power)
    last = block.count - 1
    make_room = braced(
        f"for (; at > 0 && sum < near[at - 1].distance; at--) {{ // at most {last} turns",
        ["near[at].distance = near[at - 1].distance;", "near[at].vote = near[at - 1].vote;"],
    )
    insert = [
        f"int at = {last};",
        *(make_room if last else []),
        "near[at].distance = sum;",
        f"near[at].vote = (uint32_t){points}[j].weight;",
    ]
    search = [
        *before,
        f"struct {{ {distance} distance; uint32_t vote; }} near[{block.count}];",
        *loop(
            "i",
            block.count,
            [f"near[i].distance = {distance[:5].upper()}_MAX;", "near[i].vote = 0;"],
        ),
        *loop(
            "j",
            len(block.points),
            [*lines, *braced(f"if (sum < near[{last}].distance) {{", insert)],
        ),
        "uint32_t votes = 0;",
    ]
    if not block.weighted:
        return [
            *search,
            *loop("i", block.count, ["votes += near[i].vote;"]),
            "return (int32_t)votes;",
        ]
    length = "square_root((uint64_t)near[{}].distance)"
    length = length if block.power == 2 else "(uint32_t)near[{}].distance"
    weigh = [
        f"const uint32_t weight = share_of(least, {length.format('i')});",
        "votes += weight * near[i].vote;",
        "all += weight;",
    ]
    return [
        *search,
        "uint32_t all = 0;",
        f"const uint32_t least = {length.format(0)};",
        *loop("i", block.count, weigh),
        "return (int32_t)share_of(votes, all);",
    ]
