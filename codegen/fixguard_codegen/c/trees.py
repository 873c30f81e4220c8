"""C for sums of trees: nested ifs for speed, and the smaller of two tables for size."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fixguard.blocks import Trees
from fixguard.blocks.base import Ints, Ranges
from fixguard.blocks.trees import Tree
from fixguard_codegen.c.writer import BYTES, Operand, Writer, braced, loop, narrowest

# Past these, ifs take minutes to compile, or nest deeper than a C compiler need allow.
MAX_INLINE_SPLITS = 8000
MAX_INLINE_DEPTH = 100
MAX_COMPLETE_DEPTH = 8
LEVELS_PER_CHECK = 8  # A check for early exit costs about two levels of a tree.


def _pruned(tree: Tree, read: Ranges, cut: int | None) -> Tree:
    """Without the splits that decide nothing. With `cut`, a leaf is whether it lies above that."""
    if isinstance(tree, int):
        return tree if cut is None else int(tree > cut)
    feature, threshold, below, above = tree
    if not read.low[feature] <= threshold < read.high[feature]:
        return _pruned(above if threshold < read.low[feature] else below, read, cut)
    below, above = _pruned(below, read, cut), _pruned(above, read, cut)
    return below if below == above else (feature, threshold, below, above)


def _essentials(block: Trees, x: Operand, cut: int | None = None) -> tuple[Trees | None, int]:
    """The trees that have a split left, and the sum of the others."""
    trees = [_pruned(tree, x.ranges, cut) for tree in block.trees]
    kept = [tree for tree in trees if not isinstance(tree, int)]
    constant = sum(tree for tree in trees if isinstance(tree, int))
    return Trees.of(block.reads, kept) if kept else None, constant


def _ifs(tree: Tree, action: str, indent: str = "") -> list[str]:
    if isinstance(tree, int):
        return [f"{indent}{action} {tree};"]
    feature, threshold, below, above = tree
    return [
        f"{indent}if (x[{feature}] <= {threshold}) {{",
        *_ifs(below, action, indent + "    "),
        f"{indent}}} else {{",
        *_ifs(above, action, indent + "    "),
        f"{indent}}}",
    ]


def _inline_sum(trees: Sequence[Tree], constant: int = 0) -> list[str]:
    if len(trees) == 1 and not constant:
        return _ifs(trees[0], "return")
    lines = [line for tree in trees for line in _ifs(tree, "sum +=")]
    return [f"int32_t sum = {constant};", *lines, "return sum;"]


def _inlines(writer: Writer, block: Trees) -> bool:
    small = len(block.values) // 2 <= MAX_INLINE_SPLITS and max(block.depths) <= MAX_INLINE_DEPTH
    return writer.fast and small


class Layout(NamedTuple):
    """Tables by name, and lines that add tree `t`'s leaf less `surplus` to `sum`."""

    tables: dict[str, Ints]
    before: list[str]
    lines: list[str]
    surplus: int = 0

    @property
    def size(self) -> int:
        return sum(table.size * BYTES[narrowest(table)] for table in self.tables.values())


def _tests(features: Ints, thresholds: Ints, index: str) -> tuple[dict[str, Ints], list[str]]:
    """Lines that set `above`. Where thresholds end in enough ones, the feature goes there."""
    mask = (1 << int(features.max()).bit_length()) - 1
    if (thresholds & mask == mask).all():
        lines = [
            f"const int32_t test = {{tests}}{index};",
            f"const int above = x[test & {mask}] > (test | {mask});",
        ]
        return {"tests": thresholds & ~mask | features}, lines
    line = f"const int above = x[{{features}}{index}] > (int32_t){{thresholds}}{index};"
    return {"features": features, "thresholds": thresholds}, [line]


def _complete(block: Trees) -> Layout:
    """Every tree is padded to the same depth, and so needs no links."""
    depth = max(block.depths)
    tests, leaves = [], []
    for tree in block.trees:
        level, splits = [tree], []
        for _ in range(depth):
            full = [(0, -1, node, node) if isinstance(node, int) else node for node in level]
            splits += [node[:2] for node in full]
            level = [child for node in full for child in node[2:]]
        tests.append(splits)
        leaves.append(level)
    tables, test = _tests(np.array(tests)[..., 0], np.array(tests)[..., 1], "[t][at]")
    lines = [
        "int at = 0;",
        *loop("level", depth, [*test, "at = 2 * at + 1 + above;"]),
        f"sum += {{leaves}}[t][at - {2**depth - 1}];",
    ]
    return Layout(tables | {"leaves": np.array(leaves)}, [], lines)


def _linked(block: Trees) -> Layout:
    """A positive link is how far on the next split lies, and any other is a leaf."""
    top = int(block.leaf_ranges.high.max())

    def rows(tree: Tree) -> list[list[int]]:
        if isinstance(tree, int):
            return []
        feature, threshold, *children = tree
        parts = [*map(rows, children)]
        first = int(len(parts[1]) < len(parts[0]))  # The smaller, so that both links are short.
        links = [
            child - top if isinstance(child, int) else 1 + (side != first) * len(parts[first])
            for side, child in enumerate(children)
        ]
        return [[feature, threshold, *links], *parts[first], *parts[1 - first]]

    trees = [*map(rows, block.trees)]
    nodes = np.array([row for tree in trees for row in tree])
    tables, test = _tests(nodes[:, 0], nodes[:, 1], "[at]")
    several = len(trees) > 1
    walk = braced(
        f"do {{ // at most {max(block.depths)} turns",
        ["at += link;", *test, "link = {links}[at][above];"],
        "} while (link > 0);",
    )
    lines = [f"int32_t at = {'root' if several else 0}, link = 0;", *walk, "sum += link;"]
    tables["links"] = nodes[:, 2:]
    if not several:
        return Layout(tables, [], lines, top)
    tables["sizes"] = np.array([len(tree) for tree in trees])
    return Layout(tables, ["int32_t root = 0;"], [*lines, "root += {sizes}[t];"], top)


def _tabled(writer: Writer, name: str, block: Trees) -> Layout:
    layouts = [_linked(block)]
    if max(block.depths) <= MAX_COMPLETE_DEPTH:
        layouts.append(_complete(block))
    layout = min(layouts, key=lambda each: each.size)
    text = "\n".join(layout.lines)
    tables = dict(layout.tables)
    if "tests" in tables and "links" in tables and narrowest(tables["links"]) != "int32_t":
        # Side by side they need no padding, and one pointer reaches both.
        fields = {key: (narrowest(tables[key]), tables.pop(key)) for key in ("tests", "links")}
        nodes = writer.records(f"{name}_nodes", fields)
        text = re.sub(r"\{(tests|links)\}\[at\]", rf"{nodes}[at].\1", text)
    for key, table in tables.items():
        text = text.replace(f"{{{key}}}", writer.table(f"{name}_{key}", table))
    return layout._replace(lines=text.split("\n"))


def _ends(block: Trees, cut: int) -> tuple[Ints, Ints]:
    """After each tree: a sum above the first must end above `cut`; one up to the second cannot."""
    low, high = block.leaf_ranges
    return cut - (low.sum() - low.cumsum()), cut - (high.sum() - high.cumsum())


def _groups(writer: Writer, name: str, block: Trees, x: Operand, cut: int) -> list[tuple[str, int]]:
    """Writes functions for runs of trees, each ending where a check for early exit is worthwhile.

    Returns each one's call and last tree.
    """
    sure, hopeless = _ends(block, cut)
    low, high = (part.cumsum() for part in block.leaf_ranges)
    groups, start = [], 0
    for last in range(len(sure)):
        possible = high[last] > sure[last] or low[last] <= hopeless[last]
        if last == len(sure) - 1 or (
            possible and sum(block.depths[start : last + 1]) >= LEVELS_PER_CHECK
        ):
            function = f"{name}_from_{start}"
            signature = f"static int32_t {function}(const {x.type} *x)"
            writer.function(signature, _inline_sum(block.trees[start : last + 1]))
            groups.append((f"{function}(x)", last))
            start = last + 1
    return groups


def _summed(writer: Writer, name: str, block: Trees | None, constant: int) -> list[str]:
    if block is None:
        return ["(void)x;", f"return {constant};"]
    count = len(block.trees)
    if _inlines(writer, block):
        return _inline_sum(block.trees, constant)
    layout = _tabled(writer, name, block)
    lines = loop("t", count, layout.lines)
    if count == 1:
        lines = [line.replace("[t]", "[0]") for line in layout.lines]
    start = f"int32_t sum = {constant + count * layout.surplus};"
    return [*layout.before, start, *lines, "return sum;"]


def total(writer: Writer, name: str, block: Trees, x: Operand) -> list[str]:
    return _summed(writer, name, *_essentials(block, x))


def label_of_one(writer: Writer, name: str, block: Trees, x: Operand, cut: int) -> list[str]:
    """A lone tree needs fewer splits for its label than for its score."""
    return _summed(writer, f"{name}_label", *_essentials(block, x, cut))


def total_and_label(
    writer: Writer, name: str, whole: Trees, x: Operand, cut: int
) -> tuple[list[str], list[str]]:
    """Bodies for the sum, and for whether it is above `cut`, which stops once that is sure."""
    block, constant = _essentials(whole, x)
    if block is None:
        return _summed(writer, name, None, constant), ["(void)x;", f"return {int(constant > cut)};"]
    sure, hopeless = _ends(block, cut - constant)
    if not _inlines(writer, block):
        layout = _tabled(writer, name, block)
        surplus = layout.surplus * np.arange(1, len(sure) + 1)
        ends = writer.table(f"{name}_ends", np.array([sure - surplus, hopeless - surplus]).T)
        check = braced(
            f"if (sum > {ends}[t][0] || sum <= {ends}[t][1]) {{", [f"return sum > {ends}[t][0];"]
        )
        label = [*layout.before, "int32_t sum = 0;", *loop("t", len(sure), [*layout.lines, *check])]
        return _summed(writer, name, block, constant), [*label, "return 0; // Not reached."]
    score, label = [f"int32_t sum = {constant};"], ["int32_t sum = 0;"]
    for call, last in _groups(writer, name, block, x, cut - constant):
        score.append(f"sum += {call};")
        label.append(f"sum += {call};")
        if last < len(sure) - 1:
            test = f"if (sum > {sure[last]} || sum <= {hopeless[last]}) {{"
            label += braced(test, [f"return sum > {sure[last]};"])
    return [*score, "return sum;"], [*label, f"return sum > {sure[-1]};"]
