"""`fixguard scan`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.evaluation import scan_many, try_scan
from fixguard.model import Model
from fixguard.model_file import DEFAULT_MODEL, load_model
from fixguard.parallel import Workers, workers
from fixguard.scan import Scan
from fixguard.verdict import State
from fixguard_cli.output import (
    ALARM,
    ERROR,
    OK,
    complain,
    counting,
    print_json,
    print_table,
    progress,
    say,
)


def chosen_model(args: Namespace) -> Model | None:
    if args.no_model:
        return None
    model = load_model(args.model or DEFAULT_MODEL)
    if model.features is None:
        raise FixguardError(f"{args.model}: this model was not trained on the detector's features")
    return model


def show(result: Scan) -> None:
    if result.alarm:
        finding = f"SPOOFED from {result.alarm.t_s:.1f} s"
    else:
        share = result.seconds_in(State.TRUSTED) / result.duration_s if result.duration_s else 0
        finding = f"no alarm, trusted {share:.0%} of the time"
    say(f"{result.path} ({result.format}, {result.duration_s:.0f} s): {finding}")
    print_table(
        ["Time (s)", "State", "Reasons"],
        [(f"{e.t_s:.1f}", e.state.value, "; ".join(e.reasons)) for e in result.events],
    )
    say("Checks: " + (", ".join(check.name for check in result.checks) or "none could run"))
    damage = result.damage
    if damage.places:
        count = f"{damage.bytes:,} " if damage.bytes else ""  # pyulog does not say how many.
        places = "1 place" if damage.places == 1 else f"{damage.places:,} places"
        say(f"Skipped {count}damaged bytes in {places}.")
    if damage.cut_short:
        say("The compressed data is damaged or cut short; what follows the break is lost.")
    if result.dropped_signals:
        say(f"Left out {result.dropped_signals:,} observations of signals beyond the 96 held.")
    say()


def _scan_all(paths: list[Path], model: Model | None, pool: Workers) -> Iterator[Scan | str]:
    if len(paths) == 1 and pool.client is None:
        with progress(paths[0].name) as update:
            result = try_scan(paths[0], model, update)
        yield result
        return
    with counting("Scanning", len(paths)) as done:
        for result in scan_many(paths, model, pool):
            done()
            yield result


def run(args: Namespace) -> int:
    model = chosen_model(args)
    status = OK
    with workers(args.cluster, args.jobs) as pool:
        for result in _scan_all(args.paths, model, pool):
            if isinstance(result, str):
                complain(result)
                status = ERROR
                continue
            if args.json:
                print_json(result.to_json())
            else:
                show(result)
            if args.model and all(check.name != "model" for check in result.checks):
                complain(
                    f"{result.path}: the model was not used,"
                    " as the recording lacks some of its inputs"
                )
            status = max(status, ALARM if result.alarm else OK)
    return status
