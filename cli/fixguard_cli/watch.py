"""`fixguard watch`."""

import logging
import signal
import sys
from argparse import Namespace
from contextlib import suppress

from fixguard.errors import FixguardError
from fixguard.model import Model
from fixguard.verdict import State, Verdict
from fixguard_cli.output import ALARM, OK, print_json, say
from fixguard_cli.scan import chosen_model
from fixguard_companion.clock import SteppedClock
from fixguard_companion.config import KEYS, Config, load_config
from fixguard_companion.daemon import Daemon


def configured(args: Namespace) -> tuple[Config, Model | None]:
    options = {key: value for key, value in vars(args).items() if key in KEYS and key != "model"}
    config = load_config(args.config, options)
    args.model = args.model or config.model
    return config, chosen_model(args)


def run(args: Namespace) -> int:
    if args.live and (args.json or not sys.stdout.isatty()):
        raise FixguardError("--live needs a terminal, and does not go with --json")
    logging.basicConfig(level=logging.INFO, format="fixguard: %(message)s")

    def show(verdict: Verdict) -> None:
        with suppress(OSError):  # A closed terminal or a full disk must not end the watch.
            if args.json:
                print_json(verdict.to_json())
            else:
                say(f"{verdict.t_s:9.1f} s  {verdict.state:8}  {'; '.join(verdict.reasons)}")

    clock = None if args.clock_fd is None else SteppedClock(args.clock_fd)
    daemon = Daemon(*configured(args), show, args.speed, clock)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(daemon, "stopping", True))
    if args.live:
        from fixguard_cli.live import showing

        with showing(daemon.detector):
            daemon.run()
    else:
        daemon.run()
    return ALARM if daemon.detector.verdict.state is State.SPOOFED else OK
