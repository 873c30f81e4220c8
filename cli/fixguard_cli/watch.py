"""`fixguard watch`."""

import logging
import signal
from argparse import Namespace

from fixguard.verdict import State, Verdict
from fixguard_cli.output import ALARM, OK, print_json, say
from fixguard_cli.scan import chosen_model
from fixguard_companion.daemon import Daemon
from fixguard_companion.links import make_link
from fixguard_companion.sources import make_source


def run(args: Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="fixguard: %(message)s")

    def show(verdict: Verdict) -> None:
        if args.json:
            print_json(verdict.to_json())
        else:
            say(f"{verdict.t_s:9.1f} s  {verdict.state:8}  {'; '.join(verdict.reasons)}")

    source = make_source(args.receiver, args.speed)
    daemon = Daemon(make_link(args.mavlink), source, chosen_model(args), show)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(daemon, "stopping", True))
    daemon.run()
    return ALARM if daemon.detector.verdict.state is State.SPOOFED else OK
