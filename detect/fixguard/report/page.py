"""One recording's report."""

from pathlib import Path

from fixguard.pages import panel, paragraphs, plotting, table, write_page
from fixguard.report import places, words
from fixguard.report.series import COLOURS
from fixguard.report.timeline import timeline
from fixguard.scan import Scan
from fixguard.trace import Trace
from fixguard.verdict import State

MAX_ROWS = 500
OPEN_ROWS = 12
READING = (
    "The dashed line is a check's limit, and red dots are its findings. Most checks have further"
    " conditions, so a line may cross its limit with no finding. The black line is the alarm."
)


def _happenings(result: Scan, trace: Trace) -> str:
    rows = [(event.t_s, str(event.state), "; ".join(event.reasons)) for event in result.events]
    rows += [(mode.t_s, "mode", words.mode_name(mode)) for mode in trace.modes]
    rows += [(a.t_s, "armed" if a.armed else "disarmed", "") for a in trace.armings]
    rows += [(text.t_s, "message", text.text) for text in words.actions(trace)]
    alarms_first = sorted(rows, key=lambda row: (row[1] != State.SPOOFED, row[0]))
    shown = [
        (f"{t_s:.1f}", *rest)
        for t_s, *rest in sorted(alarms_first[:MAX_ROWS], key=lambda row: row[0])
    ]
    rest = [f"And {len(rows) - MAX_ROWS:,} more."] * (len(rows) > MAX_ROWS)
    return (
        f"<details{' open' * (len(rows) <= OPEN_ROWS)}>"
        f"<summary>Changes of verdict, flight modes and messages: {len(rows):,}</summary>"
        f"{table(['Time (s)', 'What', 'Why'], shown, words=True)}{paragraphs(rest)}</details>"
    )


def write_report(result: Scan, trace: Trace, path: Path) -> None:
    with plotting():
        strips = panel("On one time axis", timeline(result, trace))
        others = "".join(places.panels(result, trace))
    body = (
        f'<div class="finding" style="--state: {COLOURS[words.worst_state(result)]}">'
        f"{paragraphs(words.headline(result))}</div>{strips}{paragraphs([READING])}"
        f'{_happenings(result, trace)}<div class="grid">{others}</div>'
        f"<h2>What this recording could not show</h2>{paragraphs(words.unseen(result))}"
    )
    write_page(f"GNSS report: {result.path.resolve().name}", body, path)
