"""`fixguard demo`: every stage, each through the code that its own command runs."""

import socket
import tempfile
from argparse import Namespace
from pathlib import Path

from pymavlink.dialects.v20 import all as mavlink

from fixguard.evaluation import judge_row
from fixguard.model import Model
from fixguard.model_file import load_model
from fixguard_cli import scan
from fixguard_cli.main import main
from fixguard_cli.output import ALARM, OK, counting, print_table, say
from fixguard_codegen import emit_c
from fixguard_companion.config import Config
from fixguard_companion.daemon import Daemon
from fixguard_hil.campaign import simulate_campaign
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import simulate

RECORDINGS = 120
TRAINING = ["--family", "logistic", "--family", "mlp-4", "--flash", "8K"]
REPLAY_SPEED = 100


def _heard_on_the_ground(recording: Path, model: Model) -> list[tuple[str, str]]:
    """Runs the daemon against a ground station's socket on the loopback."""
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as station,
        tempfile.TemporaryDirectory() as state,
    ):
        station.bind(("127.0.0.1", 0))
        link = f"udpout:127.0.0.1:{station.getsockname()[1]}"
        config = Config(link, str(recording), state_dir=Path(state))
        Daemon(config, model, lambda _: None, REPLAY_SPEED).run()
        station.setblocking(False)
        parser = mavlink.MAVLink(None)
        heard = []
        spoofing = ""
        try:
            while True:
                for message in parser.parse_buffer(station.recv(4096)) or []:
                    if isinstance(message, mavlink.MAVLink_gnss_integrity_message):
                        spoofing = mavlink.enums["GPS_SPOOFING_STATE"][message.spoofing_state].name
                    elif isinstance(message, mavlink.MAVLink_statustext_message):
                        heard.append((message.text, spoofing))
        except BlockingIOError:
            return heard


def run(args: Namespace) -> int:
    out: Path = args.out
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        say(f"1. Simulating {RECORDINGS} recordings, half of them attacked.")
        with counting("Simulating", RECORDINGS) as done:
            manifest = simulate_campaign(Path(scratch), RECORDINGS, 0, done)
        say("\n2. Training.")
        outputs = ["--out", str(out / "model.json"), "--card", str(out / "model.html")]
        if status := main(["train", str(manifest), *TRAINING, *outputs]):
            return status
    model = load_model(out / "model.json")

    say("\n3. Generating fixed-point C.")
    emit_c(model, out)
    say(f"Wrote {out / 'model'}.c and .h")

    say(
        "\n4. Judging two new recordings: multipath, then a power-matched takeover, both from 40 s."
    )
    outcomes = [
        judge_row(simulate(load_scenario(name), 0, out / name), model)
        for name in ("multipath", "matched")
    ]
    for outcome in outcomes:
        if outcome.scan:
            scan.show(outcome.scan)

    say("5. Replaying the takeover through the daemon. A ground station hears:")
    heard = _heard_on_the_ground(out / "matched", model)
    print_table(["STATUSTEXT", "GNSS_INTEGRITY"], heard)
    failures = [f"{o.row.path}: {o.failure}" for o in outcomes if o.failure]
    if not any("SPOOFED" in text for text, _ in heard):
        failures.append("the alarm did not reach the ground station")
    say("\n" + ("\n".join(failures) or "The takeover raised the alarm, and the multipath did not."))
    return ALARM if failures else OK
