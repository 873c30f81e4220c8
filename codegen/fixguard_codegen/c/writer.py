"""Collects the tables, helpers and functions of one C file."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fixguard.blocks.base import INT32_MAX, Ints, Ranges
from fixguard_codegen.c.helpers import HELPERS, helper_source

WIDTH = 100
BYTES = {f"{sign}int{8 * size}_t": size for size in (1, 2, 4) for sign in ("", "u")}


class Operand(NamedTuple):
    """The array that a block reads."""

    type: str
    ranges: Ranges

    @property
    def length(self) -> int:
        return len(self.ranges.low)


def narrowest(values: Any) -> str:
    low, high = int(np.min(values)), int(np.max(values))
    return next(
        name for name in BYTES if np.iinfo(name[:-2]).min <= low and high <= np.iinfo(name[:-2]).max
    )


def value_type(ranges: Ranges) -> str:
    return "int16_t" if ranges.low.min() >= -(2**15) and ranges.high.max() < 2**15 else "int32_t"


def sum_type(bound: float) -> str:
    return "int32_t" if bound < INT32_MAX else "int64_t"


def plus(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""


def shifted(expression: str, shift: int) -> str:
    return f"({expression} >> {shift})" if shift else expression


def label(name: str) -> str:
    """A user's text, with nothing in it that could end or extend a comment."""
    return re.sub(r"[^A-Za-z0-9_ .()%-]", "_", name)[:60]


def braced(opening: str, lines: Sequence[str], closing: str = "}") -> list[str]:
    return [opening, *(f"    {line}" for line in lines), closing]


def loop(index: str, count: int, lines: Sequence[str]) -> list[str]:
    return braced(f"for (int {index} = 0; {index} < {count}; {index}++) {{", lines)


def _initialiser(values: Any) -> str:
    return str(values).replace("[", "{").replace("]", "}")


class Writer:
    def __init__(self, fast: bool) -> None:
        self.fast = fast
        self.table_bytes = 0
        self._parts: list[str] = []
        self._tables: dict[tuple[str, str], str] = {}

    def _declare(self, name: str, declaration: str, values: list[Any], size: int) -> str:
        if isinstance(values[0], list):
            rows = [_initialiser(row) + "," for row in values]
            if len(rows[0]) < WIDTH // 4:
                rows = textwrap.wrap(" ".join(row.replace(" ", "\0") for row in rows), WIDTH - 4)
        else:
            rows = [_initialiser(values)[1:-1]]
        lines = [
            line.replace("\0", " ")
            for row in rows
            for line in (textwrap.wrap(row, WIDTH - 4) if len(row) > WIDTH - 4 else [row])
        ]
        text = "\n".join(braced("{", lines, "};"))
        if (declaration, text) not in self._tables:
            self._tables[declaration, text] = name
            self._parts.append(f"static const {declaration.replace('@', name)} = {text}")
            self.table_bytes += size
        return self._tables[declaration, text]

    def table(self, name: str, values: Ints) -> str:
        """In the narrowest type that holds it. Returns its name, which is an equal one's if any."""
        kind = narrowest(values)
        shape = "".join(f"[{length}]" for length in values.shape)
        return self._declare(name, f"{kind} @{shape}", values.tolist(), values.size * BYTES[kind])

    def records(self, name: str, fields: dict[str, tuple[str, Ints]], aligned: bool = False) -> str:
        """An array of structs, from the type and the column of each field."""
        members = " ".join(
            f"{kind} {field}{''.join(f'[{n}]' for n in column.shape[1:])};"
            for field, (kind, column) in fields.items()
        )
        rows = [[*row] for row in zip(*(c.tolist() for _, c in fields.values()), strict=True)]
        size = sum(column.size * BYTES[kind] for kind, column in fields.values())
        struct = f"struct {'ALIGNED ' if aligned else ''}{{ {members} }} @[{len(rows)}]"
        return self._declare(name, struct, rows, size)

    def function(self, signature: str, lines: Sequence[str], comment: str = "") -> None:
        heading = [f"// {line}" for line in textwrap.wrap(comment, WIDTH - 3)]
        self._parts.append("\n".join([*heading, *braced(f"{signature} {{", lines)]))

    def source(self) -> str:
        body = "\n\n".join(self._parts)
        code = re.sub(r"//.*", "", body)
        used = {name for name in HELPERS if re.search(rf"\b{name}\b", code)}
        return helper_source(used) + body + "\n"
