"""`fixguard simulate`."""

from argparse import Namespace
from dataclasses import replace

from fixguard.errors import FixguardError
from fixguard.parallel import workers
from fixguard_cli.output import OK, complain, counting, progress, say
from fixguard_hil.campaign import MANIFEST, simulate_campaign
from fixguard_hil.scenario_file import load_scenario, overridden
from fixguard_hil.simulate import TRUTH, Form, is_pipe, simulate, spare

DEFAULT_COUNT = 100
MAX_COUNT = 10_000
CORRELATORS = {None: (Form.TAPS, Form.DUMPS), "fixguard": (Form.TAPS,), "gnss-sdr": (Form.DUMPS,)}


def _campaign(args: Namespace, forms: tuple[Form, ...]) -> None:
    count = DEFAULT_COUNT if args.count is None else args.count
    if not 1 <= count <= MAX_COUNT:
        raise FixguardError(f"'random' takes a --count from 1 to {MAX_COUNT}")
    if args.duration or args.rate or args.ephemeris or Form.IQ in forms or is_pipe(args.out):
        raise FixguardError(
            "'random' writes a folder of correlators or UBX, and takes no --duration, --rate or"
            " --ephemeris"
        )
    spare([args.out / MANIFEST], [*args.out.glob(f"rec*/{TRUTH}"), *args.out.glob(f"rec*.{TRUTH}")])
    with workers(args.cluster, args.jobs) as pool, counting("Simulating", count) as done:
        say(f"Wrote {simulate_campaign(args.out, count, args.seed or 0, done, forms, pool)}")


def run(args: Namespace) -> int:
    if args.receiver and args.level != "correlator":
        raise FixguardError("--receiver goes with --level correlator")
    forms = CORRELATORS[args.receiver] if args.level == "correlator" else (Form(args.level),)
    if args.scenario == "random":
        _campaign(args, forms)
        return OK
    if args.count is not None or args.cluster:
        raise FixguardError("--count and --cluster go with the scenario 'random'")
    scenario = overridden(load_scenario(args.scenario), args.duration, args.seed, args.rate)
    scenario = replace(scenario, ephemeris=args.ephemeris or scenario.ephemeris)
    with progress("Simulating") as update:
        row = simulate(scenario, scenario.seed, args.out, forms[0], update)
    if not is_pipe(args.out):
        what = f"{args.level}, {scenario.duration_s:g} s, {row.label}"
        say(f"Wrote {row.path} ({what}), with its labels and truth")
    if scenario.ends_too_soon:
        complain(f"at {scenario.duration_s:g} s, it ends before its attack or jamming begins")
    return OK
