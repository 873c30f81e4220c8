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
    say(f"{result.path} ({result.format}, {result.duration_s:.0f} s): {result.finding}")
    print_table(
        ["Time (s)", "State", "Reasons"],
        [(f"{e.t_s:.1f}", e.state.value, "; ".join(e.reasons)) for e in result.events],
    )
    say("Checks: " + (", ".join(check.name for check in result.checks) or "none could run"))
    for loss in result.losses:
        say(loss)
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


def _report_all(
    paths: list[Path], model: Model | None, pool: Workers, out: Path
) -> Iterator[Scan | str]:
    from fixguard.report.fleet import write_reports

    with counting("Scanning", len(paths)) as done:
        for result in write_reports(paths, model, pool, out):
            done()
            yield result


def run(args: Namespace) -> int:
    model = chosen_model(args)
    status = OK
    with workers(args.cluster, args.jobs) as pool:
        if args.report:
            results = _report_all(args.paths, model, pool, args.report)
        else:
            results = _scan_all(args.paths, model, pool)
        for result in results:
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
