"""`fixguard status`, `clear` and `restore`."""

import json
from argparse import Namespace
from contextlib import closing

from fixguard.errors import FixguardError
from fixguard_cli.output import ALARM, OK, print_json, say
from fixguard_companion.config import load_config
from fixguard_companion.control import Order, ask
from fixguard_companion.store import Store


def run(args: Namespace) -> int:
    order = Order(args.command)
    folder = load_config(args.config, {"state_dir": args.state_dir}).state_dir
    reply = ask(folder, order)
    if reply is None:
        if order is not Order.CLEAR or not (folder / "state").exists():
            raise FixguardError(f"no daemon is running with its state in {folder}")
        with closing(Store(folder)) as store:
            store.state.alarm, store.state.intent = [], None
            if not store.save():
                raise FixguardError(f"{folder}: the alarm could not be cleared")
        reply = b'{"state": "unknown", "reasons": ["fixguard has stopped"], "running": false}'
    status = json.loads(reply)
    if args.json:
        print_json(status)
    else:
        say(": ".join([status["state"], *status["reasons"]]))
        if status["running"]:
            say(f"Active checks: {', '.join(status['checks']) or 'none'}")
        if status.get("gnss_cut"):
            say("Giving GNSS back." if order is Order.RESTORE else "GNSS is cut.")
    return ALARM if order is Order.STATUS and status["state"] == "spoofed" else OK
