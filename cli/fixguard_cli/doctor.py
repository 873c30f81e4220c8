"""`fixguard doctor`."""

import logging
from argparse import Namespace
from dataclasses import asdict

from fixguard.errors import FixguardError
from fixguard_cli.output import ALARM, OK, print_json, print_table, progress, say
from fixguard_cli.watch import configured
from fixguard_companion.control import Order, ask
from fixguard_companion.doctor import Diagnosis, diagnose


def show(found: Diagnosis) -> None:
    say(f"Autopilot: {found.autopilot or 'none'}")
    if found.rates_hz:
        print_table(
            ["Message", "Rate (Hz)"], [(n, f"{hz:.1f}") for n, hz in found.rates_hz.items()]
        )
    say(f"Receiver: {found.receiver or 'none'}")
    say(f"Verdict: {found.state}")
    say(f"Active levels: {', '.join(found.levels) or 'none'}")
    say(f"Active checks: {', '.join(found.checks) or 'none'}")
    if found.blind_to:
        say()
        print_table(["This wiring cannot see", "To see it"], found.blind_to.items())
    for title, lines in (("Advice", found.advice), ("Problems", found.problems)):
        if lines:
            say(f"\n{title}:\n" + "\n".join(f"- {line}" for line in lines))


def run(args: Namespace) -> int:
    logging.disable()  # What the links would log is in the diagnosis.
    config, model = configured(args)
    if ask(config.state_dir, Order.STATUS):
        raise FixguardError("the daemon is using the links: stop it, or see 'fixguard status'")
    with progress("Listening") as update:
        found = diagnose(config, model, args.duration, update)
    if args.json:
        print_json(asdict(found))
    else:
        show(found)
    return ALARM if found.problems else OK
