"""Tables, progress and messages. Results go to standard output, all else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

OK, ALARM, ERROR = 0, 1, 2
STYLES = {
    "trusted": "green",
    "degraded": "yellow",
    "suspect": "bold yellow",
    "spoofed": "bold red",
    "pass": "green",
    "FAIL": "bold red",
}


def printable(text: str) -> str:
    """File names are text, never escape codes for the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def complain(message: str) -> None:
    print(f"fixguard: {printable(message)}", file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that ends in a unit in brackets marks a column of numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in headings:
        table.add_column(
            heading, justify="right" if heading.endswith(")") else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell), STYLES.get(cell, "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(title)), total=1)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def counting(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each of `total` jobs ends."""
    done = iter(range(1, total + 1))
    with progress(title) as update:
        yield lambda: update(next(done) / total)
