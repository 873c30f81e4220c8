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


def _results(args: Namespace, model: Model | None, pool: Workers) -> Iterator[Scan | str]:
    """A bar shows while each is awaited, and is gone before it is printed."""
    paths: list[Path] = args.paths
    if args.report:
        from fixguard.report.fleet import write_reports

        results = write_reports(paths, model, pool, args.report)
    elif len(paths) == 1 and pool.client is None:
        with progress(paths[0].name) as update:
            only = try_scan(paths[0], model, update)
        yield only
        return
    else:
        results = scan_many(paths, model, pool)
    for number, path in enumerate(paths):
        with progress(path.name) as update:
            update(number / len(paths))
            result = next(results)
        yield result
    yield from results  # Nothing, but the summary is written at their end.


def run(args: Namespace) -> int:
    model = chosen_model(args)
    status, judged = OK, False
    with workers(args.cluster, args.jobs) as pool:
        for result in _results(args, model, pool):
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
            status, judged = max(status, ALARM if result.alarm else OK), True
    if args.report and judged and not args.json:
        say(f"Report: {args.report}")
    return status
