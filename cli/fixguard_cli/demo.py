"""`fixguard demo`: every stage, each through the code that its own command runs."""

import socket
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pymavlink.dialects.v20 import all as mavlink

from fixguard.files import replacing
from fixguard.manifest import load_manifest
from fixguard.model import Model
from fixguard.model_file import save_model
from fixguard.parallel import Workers
from fixguard.report.page import write_report
from fixguard.scan import scan
from fixguard.trace import Trace
from fixguard_cli.output import ALARM, OK, complain, counting, print_table, progress, say
from fixguard_cli.scan import show
from fixguard_codegen import emit_c
from fixguard_codegen.toolchain import COMPILER, have_compiler
from fixguard_companion.config import Config
from fixguard_companion.daemon import Daemon
from fixguard_hil import frames
from fixguard_hil.campaign import simulate_campaign
from fixguard_hil.receiver.receiver import Receiver
from fixguard_hil.scenario import Scenario
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import Form, as_capture
from fixguard_train import findings
from fixguard_train.budget import Budget
from fixguard_train.candidates import choose
from fixguard_train.card import write_card
from fixguard_train.dataset import read_takes
from fixguard_train.search import Plan
from fixguard_train.thresholds import FalseAlarms
from fixguard_train.training import datasets, fit

RECORDINGS = 132
FAMILIES = ("logistic", "mlp-4", "boosting-24x4")
FLASH_BYTES = 2048
FALSE_ALARMS = FalseAlarms(0.5, per_hour=True)  # As few as an hour or two of data can show.
ATTACK = "drag-off"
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


def _select(out: Path) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        say(f"1. Simulating {RECORDINGS} recordings, half of them attacked.")
        with counting("Simulating", RECORDINGS) as done:
            manifest = simulate_campaign(Path(scratch), RECORDINGS, 0, done, (Form.TAPS,))
        takes = list(read_takes(load_manifest(manifest), Workers()))
    if have_compiler():
        say(f"\n2. Choosing the best model that fits {FLASH_BYTES} B of flash on a Cortex-M4.")
        budget = Budget("cortex-m4", FLASH_BYTES)
    else:
        say(
            f"\n2. Choosing the best model, with no budget: without {COMPILER}, its flash, RAM,"
            " latency and energy are not measured."
        )
        budget = Budget("cortex-m4")
    plan = Plan(budget, FALSE_ALARMS, candidates=tuple(choose(FAMILIES)), progress=counting)
    training = fit(datasets(takes, ["taps"]), plan)
    print_table(findings.FINALIST_HEADINGS, findings.finalist_rows(training.searches[0]))
    say(findings.cost_line(training))
    save_model(training.model, out / "model.json")
    write_card(
        training, [], ["Made by the demo, from too few recordings to fly on."], out / "model.html"
    )
    return training.model


def _replay(scenario: Scenario, observations: Path) -> None:
    receiver = Receiver(as_capture(scenario, 0))
    with progress("Replaying") as update, replacing(observations) as out:
        for epochs in receiver:
            out.write(frames.encode(epochs))
            update(receiver.duration_s / scenario.duration_s)


def run(args: Namespace) -> int:
    out: Path = args.out
    out.mkdir(parents=True, exist_ok=True)
    model = _select(out)

    emit_c(model, out)
    say(f"\n3. Wrote it as fixed-point C: {out / 'model'}.c and .h")

    scenario, observations = replace(load_scenario(ATTACK), duration_s=70), out / f"{ATTACK}.fgo"
    attack = scenario.attack
    assert attack is not None
    say(
        f"\n4. Replaying I/Q of a new flight. At {attack.start_s:.0f} s a spoofer takes over at"
        f" matched power, and by {attack.moved_s:.0f} s it has dragged the fix 10 m."
    )
    _replay(scenario, observations)
    trace = Trace()
    result = scan(observations, model, trace=trace)
    show(result)

    say("5. Playing it through the daemon. A ground station hears:")
    heard = _heard_on_the_ground(observations, model)
    print_table(["STATUSTEXT", "GNSS_INTEGRITY"], heard)

    write_report(result, trace, out / "report.html")
    say(f"\n6. Wrote the flight report, {out / 'report.html'}, and the model's card beside it.")
    if not (result.alarm and attack.start_s < result.alarm.t_s < attack.moved_s):
        complain("the alarm did not come between the takeover and the first 10 m")
    elif not any("SPOOFED" in text for text, _ in heard):
        complain("the alarm did not reach the ground station")
    else:
        return OK
    return ALARM
