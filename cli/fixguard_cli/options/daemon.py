"""Options of `watch` and the commands around it."""

from argparse import SUPPRESS
from pathlib import Path

from fixguard_cli.options import Commands, Parser, positive


def _add_wiring(sub: Parser) -> None:
    sub.add_argument(
        "--mavlink",
        metavar="CONN",
        help="the autopilot: DEVICE[,BAUD], or tcp:, tcpin:, udpin: or udpout: and HOST:PORT",
    )
    sub.add_argument(
        "--receiver",
        metavar="SOURCE",
        help="DEVICE[,BAUD], tcp:HOST:PORT, gpsd, gnss-sdr:FOLDER, gnss-sdr-udp:PORT, a FIFO"
        " or a recording",
    )
    sub.add_argument("--system", type=int, metavar="ID", help="default: the first autopilot heard")
    sub.add_argument("--action", choices=["warn", "deny-gnss"], help="default: warn")
    sub.add_argument("--fallback-mode", metavar="MODE", help="a mode that needs no GNSS")
    for flag, summary in [
        ("--arming-veto", "keep PX4 from arming during an alarm"),
        ("--set-up-ublox", "turn on the receiver's messages, in its RAM"),
    ]:
        sub.add_argument(flag, action="store_const", const=True, help=summary)


def add(commands: Commands) -> None:
    watch = commands.add(
        "watch", "judge a vehicle's GNSS live, and raise flags over MAVLink", judges=True
    )
    watch.add_argument("--speed", type=positive, default=1.0, help="of a replayed recording")
    watch.add_argument("--clock-fd", type=int, help=SUPPRESS)  # For `fixguard hil`.
    watch.add_argument(
        "--live", action="store_true", help="show checks and satellites as they change"
    )
    doctor = commands.add(
        "doctor", "say what is wired, what is active, and what is missing", judges=True
    )
    doctor.add_argument(
        "--duration",
        type=positive,
        default=8.0,
        metavar="S",
        help="to listen for: 8; every check needs 25",
    )
    for sub in (watch, doctor):
        _add_wiring(sub)
    orders = {
        "status": "show the daemon's verdict",
        "clear": "clear the alarm",
        "restore": "give GNSS back to the autopilot",
    }
    for sub in (watch, doctor, *(commands.add(name, summary) for name, summary in orders.items())):
        sub.add_argument(
            "--config", type=Path, metavar="F.toml", help="see 'fixguard template toml'"
        )
        sub.add_argument("--state-dir", metavar="DIR", help="default: $XDG_STATE_HOME/fixguard")
        if sub not in (watch, doctor):
            sub.set_defaults(module="order")

    sub = commands.add(
        "template", "print the configuration, systemd unit or ArduPilot script", json=False
    )
    sub.add_argument("kind", choices=["toml", "service", "lua"])
