"""`fixguard status`, `clear` and `restore`."""

import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard_cli.output import ALARM, OK, complain, print_json, say
from fixguard_companion.config import load_config
from fixguard_companion.control import Order, ask
from fixguard_companion.store import Store

SERVICE_STATE = Path("/var/lib/fixguard")
OUTCOMES = {
    (Order.CLEAR, True): "The alarm is cleared.",
    (Order.CLEAR, False): "There was no alarm to clear.",
    (Order.RESTORE, True): "Giving GNSS back.",
    (Order.RESTORE, False): "fixguard has not cut GNSS.",
}


def _clear_stored(folder: Path) -> dict[str, Any]:
    with closing(Store(folder)) as store:
        changed = bool(store.state.alarm)
        store.state.alarm, store.state.intent = [], None
        if not store.save():
            raise FixguardError(f"{folder}: the alarm could not be cleared")
    reasons = ["fixguard has stopped"]
    return {"state": "unknown", "reasons": reasons, "running": False, "changed": changed}


def run(args: Namespace) -> int:
    order = Order(args.command)
    folder = load_config(args.config, {"state_dir": args.state_dir}).state_dir
    # The service's folder is set by its unit, so the configuration alone does not lead to it.
    absent = f"no daemon is running with its state in {folder}" + (
        f"; for the service, give --state-dir {SERVICE_STATE}" if folder != SERVICE_STATE else ""
    )
    if reply := ask(folder, order):
        status = json.loads(reply)
    elif order is Order.CLEAR and (folder / "state").exists():
        complain(absent)
        status = _clear_stored(folder)
    else:
        raise FixguardError(absent)
    if args.json:
        print_json(status)
    else:
        if "changed" in status:
            say(OUTCOMES[order, status["changed"]])
        say(": ".join(filter(None, [status["state"], "; ".join(status["reasons"])])))
        if status["running"] and order is Order.STATUS:
            say(f"Active checks: {', '.join(status['checks']) or 'none'}")
        if status.get("gnss_cut") and order is not Order.RESTORE:
            say("GNSS is cut.")
    return ALARM if order is Order.STATUS and status["state"] == "spoofed" else OK
