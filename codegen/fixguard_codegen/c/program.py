"""The C file: a function for each block, and the public calls that string them together."""

import numpy as np

from fixguard.blocks import Block, Curve, Dense, Kernel, Neighbours, Squares, Trees
from fixguard.blocks.base import Ranges
from fixguard.features import ABSENT
from fixguard.model import Model
from fixguard_codegen.c import arithmetic, trees
from fixguard_codegen.c.writer import (
    Operand,
    Writer,
    braced,
    loop,
    narrowest,
    plus,
    value_type,
)


def input_count(model: Model) -> int:
    """A combination has one more than its largest member, for the number of the one that judges."""
    return max(len(member.inputs) for member in model.members) + (len(model.members) > 1)


def describe(block: Block) -> str:
    count = len(block.reads)
    match block:
        case Dense() if block.weights.ndim == 1:
            return f"Scaling, {count} wide."
        case Dense():
            return f"Weighted sums, {count} in and {len(block.bias)} out."
        case Curve():
            return f"A curve through {len(block.table)} points, {count} wide."
        case Trees():
            splits = (len(block.values) - len(block.trees)) // 2
            return f"Trees: {len(block.trees)}, with {splits} splits, {max(block.depths)} deep."
        case Kernel():
            return f"An RBF kernel on {len(block.points)} support vectors."
        case Neighbours():
            return f"The vote of the nearest {block.count} of {len(block.points)} points."
    return f"The squared distances from two classes, {count // 2} wide."


def _body(writer: Writer, name: str, block: Block, x: Operand, kind: str) -> list[str]:
    match block:
        case Dense():
            return arithmetic.dense(writer, name, block, x, kind)
        case Curve():
            return arithmetic.curve(writer, name, block, x, kind)
        case Squares():
            return arithmetic.squares(block, x)
        case Kernel():
            return arithmetic.kernel(writer, name, block, x)
        case Neighbours():
            return arithmetic.neighbours(writer, name, block, x)
        case Trees():
            return trees.total(writer, name, block, x)
    raise AssertionError(block)


class Member:
    """Writes the functions of one model's blocks. `score` and `label` are bodies that call them."""

    def __init__(self, writer: Writer, model: Model, prefix: str, *, labels: bool) -> None:
        self._writer, self._model, self._labels = writer, model, labels
        self._aligned = " ALIGNED" if writer.fast else ""
        self._arrays = ["x", *(f"v{number + 1}" for number in range(len(model.blocks)))]
        self._values = [f"x[{index}]" for index in range(len(model.inputs))]
        self._known = model.ranges[0]
        self._lines: list[str] = []
        self._early: str | None = None
        for number, block in enumerate(model.blocks, 1):
            self._block(number, block, f"{prefix}{type(block).__name__.lower()}_{number}")
        self.score = [*self._lines, f"return {self._values[-1]}{plus(model.offset)};"]
        self.label = None
        if self._early:
            self.label = [*self._lines[:-1], f"return {self._early};"]
        elif writer.fast and len(model.blocks) == 1:
            self.label = [*self._lines, f"return {self._values[-1]} > {-model.offset};"]

    def _operand(self, number: int, block: Block) -> tuple[str, Operand]:
        """Where the block's values already lie in a row, it reads them in place."""
        read = self._known.at(block.reads)
        if source := self._model.sources[number - 1]:
            entry, run = source
            held = self._model.ranges[entry]
            if run.start % 2 == 0 and (entry == 0 or len(held.low) > 1):
                return self._arrays[entry] + plus(run.start), Operand(value_type(held), read)
        kind = value_type(read)
        values = [f"({kind}){self._values[index]}," for index in block.reads]
        rows = [" ".join(values[at : at + 4]) for at in range(0, len(values), 4)]
        self._lines += braced(f"const {kind} in{number}[]{self._aligned} = {{", rows, "};")
        return f"in{number}", Operand(kind, read)

    def _block(self, number: int, block: Block, name: str) -> None:
        writer, model = self._writer, self._model
        argument, x = self._operand(number, block)
        made: Ranges = model.ranges[number]
        kind, count, array = value_type(made), len(made.low), self._arrays[number]
        parameter = f"const {x.type} *x"
        body = label = None
        if isinstance(block, Trees) and number == len(model.blocks) and self._labels:
            if len(block.trees) == 1:
                label = trees.label_of_one(writer, name, block, x, -model.offset)
            elif writer.fast:
                body, label = trees.total_and_label(writer, name, block, x, -model.offset)
        if label:
            writer.function(f"static int32_t {name}_label({parameter})", label)
            self._early = f"(int){name}_label({argument})"
        body = body or _body(writer, name, block, x, kind)
        if count == 1:
            inline = "INLINE " if writer.fast and isinstance(block, Dense) else ""
            writer.function(f"static {inline}int32_t {name}({parameter})", body, describe(block))
            self._lines.append(f"const int32_t {array} = {name}({argument});")
            later = model.blocks[number:]
            if later and not any(len(self._values) in each.reads for each in later):
                self._lines.append(f"(void){array};")
            self._values.append(array)
        else:
            writer.function(f"static void {name}({parameter}, {kind} *out)", body, describe(block))
            self._lines += [
                f"{kind} {array}[{count}]{self._aligned};",
                f"{name}({argument}, {array});",
            ]
            self._values += [f"{array}[{index}]" for index in range(count)]
        self._known = self._known.joined(made)


def _gather(writer: Writer, model: Model, table: str) -> list[str]:
    columns = {
        field: np.array([getattr(item, field) for item in model.inputs], np.int64)
        for field in ("low", "high", "centre", "feature", "shift", "optional")
    }
    required = f"value == {ABSENT}"
    if columns["optional"].any():
        required += " && !@.optional"
    else:
        del columns["optional"]
    rows = writer.records(table, {field: (narrowest(c), c) for field, c in columns.items()})
    lines = [
        "const int32_t value = features[@.feature];",
        *braced(f"if ({required}) {{", ["return 0;"]),
        "const int32_t held = clamp32(value, @.low, @.high);",
        "x[i] = (int16_t)((held - @.centre) * (INT32_C(1) << @.shift));",
    ]
    named = [line.replace("@", f"{rows}[i]") for line in lines]
    return [*loop("i", len(model.inputs), named), "return 1;"]


def _combination(writer: Writer, model: Model, name: str) -> None:
    chooser, last = f"x[{input_count(model) - 1}]", len(model.members) - 1
    gather, score = [], []
    for number, member in enumerate(model.members):
        prefix = f"member_{number}_"
        writer.function(
            f"static int {prefix}inputs(const int16_t *features, int16_t *x)",
            _gather(writer, member, f"{prefix}scales"),
        )
        body = Member(writer, member, prefix, labels=False).score
        writer.function(f"static int32_t {prefix}score(const int16_t *x)", body)
        gather += braced(
            f"if ({prefix}inputs(features, x)) {{", [f"{chooser} = {number};", "return 1;"]
        )
        call = [f"return {prefix}score(x);"]
        score += call if number == last else braced(f"if ({chooser} == {number}) {{", call)
    writer.function(
        f"int {name}_inputs(const int16_t *features, int16_t *x)", [*gather, "return 0;"]
    )
    writer.function(f"int32_t {name}_score(const int16_t *x)", score)


def source(model: Model, name: str, fast: bool) -> str:
    writer = Writer(fast)
    label = None
    if len(model.members) > 1:
        _combination(writer, model, name)
    else:
        if model.features:
            signature = f"int {name}_inputs(const int16_t *features, int16_t *x)"
            writer.function(signature, _gather(writer, model, "scales"))
        member = Member(writer, model, "", labels=True)
        writer.function(f"int32_t {name}_score(const int16_t *x)", member.score)
        label = member.label
    writer.function(
        f"int {name}_predict(const int16_t *x)", label or [f"return {name}_score(x) > 0;"]
    )
    top = f'// Generated by fixguard; {name}.h is the manual.\n#include "{name}.h"\n\n'
    return top + writer.source()


def table_bytes(model: Model) -> int:
    """Of the constants that a full score needs when tuned for size."""
    writer = Writer(fast=False)
    for member in model.members:
        Member(writer, member, "", labels=False)
    return writer.table_bytes
