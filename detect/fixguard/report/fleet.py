"""Reports of any number of recordings; for several, a summary that links to each."""

import re
from collections.abc import Iterator
from functools import partial
from html import escape
from pathlib import Path
from urllib.parse import quote

from fixguard.errors import FixguardError
from fixguard.evaluation import as_given
from fixguard.model import Model
from fixguard.pages import Markup, paragraphs, table, write_page
from fixguard.parallel import Workers
from fixguard.report import words
from fixguard.report.page import write_report
from fixguard.report.series import COLOURS
from fixguard.scan import Scan, scan
from fixguard.trace import Trace
from fixguard.verdict import State

ORDER = [State.SPOOFED, State.SUSPECT, State.DEGRADED, State.UNKNOWN, State.TRUSTED]
MAX_NAME_CHARACTERS = 60


def _scan_and_write(model: Model | None, job: tuple[Path, Path]) -> Scan | str:
    trace = Trace()
    try:
        result = scan(job[0], model, trace=trace)
    except FixguardError as error:
        return str(error)
    write_report(result, trace, job[1])
    return result


def _bar(result: Scan) -> Markup:
    parts = (
        f'<span title="{state}" style="background: {colour}; flex: {result.share_in(state):.4f}">'
        "</span>"
        for state, colour in COLOURS.items()
    )
    return Markup(f'<div style="display: flex; width: 8rem; height: 1.2rem">{"".join(parts)}</div>')


def _write_summary(scans: list[tuple[Scan, Path]], failures: list[str], path: Path) -> None:
    scans = sorted(scans, key=lambda pair: ORDER.index(words.worst_state(pair[0])))
    worst = [words.worst_state(result) for result, _ in scans]
    rows = []
    for result, page in scans:
        address = quote(bytes(page.relative_to(path.parent)))
        link = Markup(f'<a href="{address}">{escape(str(result.path))}</a>')
        rows.append([link, f"{result.duration_s:,.0f}", _bar(result), words.headline(result)[0]])
    lines = [
        f"GNSS was spoofed in {worst.count(State.SPOOFED)} of {len(scans)} recordings, and suspect"
        f" in {worst.count(State.SUSPECT)} more.",
        f"They cover {sum(result.duration_s for result, _ in scans) / 3600:.2f} hours.",
        *[f"{len(failures)} more could not be read; see the end of this page."] * bool(failures),
    ]
    body = (
        f'<div class="finding" style="--state: {COLOURS[worst[0] if worst else State.UNKNOWN]}">'
        f"{paragraphs(lines)}</div>"
        + table(["Recording", "Length (s)", "Verdicts", "Finding"], rows, words=True)
        + f"<h2>Not read</h2>{paragraphs(failures)}" * bool(failures)
    )
    write_page("GNSS report: fleet summary", body, path)


def write_reports(
    paths: list[Path], model: Model | None, pool: Workers, out: Path
) -> Iterator[Scan | str]:
    """Yields each scan, or why there is none. Several reports go in a folder beside `out`."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        # Else `scan --report a.ubx b.ubx`, with the name forgotten, would overwrite a recording.
        raise FixguardError(f"{out}: the report must be a file whose name ends in .html")
    out = out.absolute()
    names = (re.sub(r"[^\w.-]+", "_", path.name, flags=re.ASCII) for path in paths)
    pages = [
        out.with_name(f"{out.stem}_files") / f"{number}-{name[:MAX_NAME_CHARACTERS]}.html"
        for number, name in enumerate(names, 1)
    ]
    pages = pages if len(paths) > 1 else [out]
    jobs = [(path.absolute(), page) for path, page in zip(paths, pages, strict=True)]
    scans, failures = [], []
    results = pool.map(partial(_scan_and_write, model), jobs)
    for judged, path, page in zip(results, paths, pages, strict=True):
        result = as_given(judged, path)
        if isinstance(result, str):
            failures.append(result)
        else:
            scans.append((result, page))
        yield result
    if len(paths) > 1:
        _write_summary(scans, failures, out)
