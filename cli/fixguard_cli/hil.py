"""`fixguard hil`."""

from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.files import write_atomically
from fixguard_cli.output import ALARM, ERROR, OK, complain, counting, print_json, print_table, say
from fixguard_cli.scan import chosen_model
from fixguard_hil.rig.devices import Start, bench, daemon, parse_ports
from fixguard_hil.rig.emulated import emulated
from fixguard_hil.rig.results import Result, Status, junit
from fixguard_hil.rig.runner import Rig
from fixguard_hil.rig.suite import load_suite

WORDS = {Status.PASSED: "pass", Status.FAILURE: "FAIL", Status.ERROR: "ERROR"}
FIGURES = {
    "alarm_s": "Alarm (s)",
    "seconds_to_alarm": "Delay (s)",
    "moved_at_alarm_m": "Moved by then (m)",
    "dragged_m": "Dragged (m)",
    "dragged_without_m": "Without fixguard (m)",
}


def _device(args: Namespace) -> tuple[str, Start]:
    if args.reset and not args.port:
        raise FixguardError("--reset goes with --port")
    if (args.port or args.image) and (args.model or args.no_model):
        raise FixguardError("an image or a device on serial ports has a model of its own")
    if args.port:
        return "bench", partial(bench, ports=parse_ports(args.port), reset=args.reset)
    if args.image:
        return "guard in QEMU", partial(emulated, image=args.image)
    chosen_model(args)  # So that a bad one is told once, and not for each case.
    options = ["--model", args.model.absolute()] if args.model else ["--no-model"] * args.no_model
    return "daemon", partial(daemon, options=options)


def _show(results: list[Result]) -> None:
    keys = [key for key in FIGURES if any(r.figures.get(key) is not None for r in results)]
    rows = []
    for result in results:
        figures, alarm = result.figures, result.seen.alarm
        rows.append(
            [
                result.case.name,
                WORDS.get(result.status, result.status),
                *("" if figures.get(key) is None else f"{figures[key]:.1f}" for key in keys),
                result.message or (alarm.reason if alarm else ""),
            ]
        )
    print_table(["Case", "Result", *(FIGURES[key] for key in keys), "Why"], rows)
    counts = Counter(result.status for result in results)
    played_s = sum(result.seen.duration_s for result in results)
    wall_s = sum(result.wall_s for result in results)
    tally = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    say(f"\n{tally}; {played_s:.0f} s played in {wall_s:.1f} s")


def run(args: Namespace) -> int:
    cases = [case for case in load_suite(args.suite) if (args.only or "") in case.name]
    if not cases:
        raise FixguardError(f"no case has {args.only!r} in its name")
    device, start = _device(args)
    rig = Rig(start, args.out, isolated=not args.host_network)
    results: list[Result] = []

    def save() -> None:
        if args.junit:
            rest = [
                Result(c, Status.ERROR, "the run did not get here", 0)
                for c in cases[len(results) :]
            ]
            write_atomically(args.junit, junit(Path(args.suite).stem, device, results + rest))

    if args.junit and Path(args.suite).resolve() == args.junit.resolve():
        raise FixguardError("--junit would overwrite the suite")
    save()  # A path that cannot be written is told at once, and an old report cannot pass as new.
    try:
        with counting("Running", len(cases)) as done:
            for case in cases:
                results.append(rig.run(case))
                done()
                if args.json:
                    print_json(results[-1].to_json())
    finally:
        save()
    if not args.json:
        _show(results)
    statuses = {result.status for result in results}
    if statuses == {Status.SKIPPED}:
        complain("every case was skipped")
    if Status.ERROR in statuses or statuses == {Status.SKIPPED}:
        return ERROR
    return ALARM if Status.FAILURE in statuses else OK
