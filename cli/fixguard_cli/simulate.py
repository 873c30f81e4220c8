"""`fixguard simulate`."""

from argparse import Namespace
from dataclasses import replace

from fixguard.errors import FixguardError
from fixguard_cli.output import OK, counting, say
from fixguard_hil.campaign import simulate_campaign
from fixguard_hil.scenario import BUILT_IN
from fixguard_hil.simulate import LABELS, simulate

DEFAULT_COUNT = 100
MAX_COUNT = 10_000


def run(args: Namespace) -> int:
    if args.scenario == "random":
        count = DEFAULT_COUNT if args.count is None else args.count
        if args.duration or not 1 <= count <= MAX_COUNT:
            raise FixguardError(
                f"'random' takes a --count from 1 to {MAX_COUNT}, and no --duration"
            )
        with counting("Simulating", count) as done:
            say(f"Wrote {simulate_campaign(args.out, count, args.seed, done)}")
        return OK
    if args.scenario not in BUILT_IN:
        raise FixguardError(
            f"no scenario {args.scenario!r}: choose {', '.join(BUILT_IN)} or random"
        )
    if args.count is not None:
        raise FixguardError("--count goes with the scenario 'random'")
    scenario = BUILT_IN[args.scenario]
    simulate(
        replace(scenario, duration_s=args.duration or scenario.duration_s), args.seed, args.out
    )
    say(f"Wrote {args.out}, labelled in {LABELS}")
    return OK
