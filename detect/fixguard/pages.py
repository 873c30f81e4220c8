"""HTML pages that need no network and run no script. Every string given here stays text."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fixguard.files import write_atomically

BLUE, ORANGE, GREY = "#1f63a8", "#c8550a", "#8a8f98"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { border-top: 1px solid #d0d7de; padding-top: 1rem } h3 { margin-bottom: .3rem }
p { margin: .35rem 0 } code { overflow-wrap: anywhere } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6rem 0 }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e3e7eb; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.grid { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
        gap: 0 2rem }
.words th, .words td { text-align: left; vertical-align: top; overflow-wrap: break-word }
.words th { white-space: nowrap }
h1 { overflow-wrap: anywhere }
.finding { border-left: .5rem solid var(--state); padding: .6rem 1rem; background: #f6f8fa }
.finding p:first-child { font-size: 1.3rem; font-weight: 600 }
.wide { overflow-x: auto }
"""
PLOTS = {
    "svg.hashsalt": "fixguard",  # The same data gives the same page.
    "text.parse_math": False,  # Names are text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Markup(str):
    """HTML, as opposed to text."""


@contextmanager
def plotting() -> Iterator[None]:
    with rc_context(PLOTS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A box is shown in its place.
        yield


def write_page(title: str, body: str, path: Path) -> None:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>"
    )
    write_atomically(path, f"{head}{body}</html>\n".encode(errors="replace"))


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, words: bool = False) -> str:
    """Its columns are aligned as numbers, or as `words`."""

    def row(tag: str, cells: Sequence[str]) -> str:
        texts = (cell if isinstance(cell, Markup) else escape(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = row("th", headings) + "".join(row("td", cells) for cells in rows)
    return f'<div class="wide{" words" * words}"><table>{body}</table></div>'


def small_axes(x_label: str, y_label: str = "") -> Axes:
    axes = Figure((5, 3.3), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def panel(title: str, content: Axes | str) -> str:
    """`content` is HTML, or axes whose whole figure is shown."""
    if isinstance(content, Axes):
        svg, figure = io.BytesIO(), content.figure
        assert isinstance(figure, Figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        content = f'<img alt="{escape(title)}" src="{source}">'
    return f"<section><h3>{escape(title)}</h3>{content}</section>"
