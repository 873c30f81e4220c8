"""`fixguard replay`."""

import sys
import time
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.files import replacing
from fixguard.model import Model
from fixguard_cli.output import ALARM, OK, complain, print_json, print_table, progress, say
from fixguard_cli.scan import chosen_model, show
from fixguard_hil.receiver import replay
from fixguard_hil.receiver.capture import Capture, open_capture
from fixguard_hil.receiver.receiver import Receiver

PIPE = Path("-")
QUIET_S = 3.0  # Of samples with no satellite, after which the user may prefer not to wait.


def _own(args: Namespace, capture: Capture, model: Model | None) -> replay.Replay:
    receiver = Receiver(capture, args.channels, args.doppler, args.jobs)
    began_s, warned = None, False
    with ExitStack() as stack:
        update, out = stack.enter_context(progress(args.file.name)), None
        if args.out == PIPE:
            out = sys.stdout.buffer
        elif args.out:
            replay.check_output(args.out, capture, args.channels)
            out = stack.enter_context(replacing(args.out))

        def on_bytes(chunk: bytes) -> None:
            nonlocal began_s, warned
            if args.real_time:
                began_s = began_s or time.monotonic() - receiver.duration_s
                time.sleep(max(began_s + receiver.duration_s - time.monotonic(), 0))
            if out:
                out.write(chunk)
                out.flush()
            share = receiver.duration_s / (capture.duration_s or float("inf"))
            update(share)
            if not warned and receiver.duration_s > QUIET_S and share < 0.1:
                warned = True
                if not receiver.satellites:
                    complain(f"no satellite so far, reading it as {capture.sampling}")

        piped = args.out is not None and (args.out == PIPE or args.out.is_fifo())
        return replay.judge(args.file, receiver, model, on_bytes, live=piped or args.real_time)


def _show(result: replay.Replay) -> None:
    show(result.scan)
    print_table(
        ["PRN", "Doppler (Hz)", "C/N0 (dB-Hz)"],
        [(str(prn), f"{hz:.0f}", f"{dbhz:.1f}") for prn, hz, dbhz in result.satellites],
    )
    if result.inverted:
        say("The spectrum is inverted; the Dopplers are the true ones.")
    if result.drops_s:
        first = ", ".join(f"{t_s:.1f} s" for t_s in result.drops_s[:10])
        say(f"Samples were dropped near {first}{' and later' * (len(result.drops_s) > 10)}.")
    if result.fix:
        say("Last fix: {:.7f}, {:.7f}, {:.1f} m over the ellipsoid".format(*result.fix))
    else:
        say("No fix: that takes four satellites, and 18 to 36 s to hear their orbits.")


def run(args: Namespace) -> int:
    if args.out == PIPE and args.json:
        raise FixguardError("--out - and --json both need standard output")
    if args.receiver == "gnss-sdr" and (args.out or args.real_time):
        raise FixguardError("--out and --real-time are for fixguard's own receiver")
    model = chosen_model(args)
    source = sys.stdin.buffer if args.file == PIPE else args.file
    inverted = {"normal": False, "inverted": True}.get(args.spectrum)
    try:
        capture = open_capture(source, args.format, args.rate, args.if_hz, inverted)
        if args.receiver == "gnss-sdr":
            result = replay.by_gnss_sdr(args.file, capture, model, args.channels, args.doppler)
        else:
            result = _own(args, capture, model)
    except FixguardError as error:
        raise FixguardError(f"{args.file}: {error}") from error
    if args.json:
        print_json(result.to_json())
    else:
        with redirect_stdout(sys.stderr if args.out == PIPE else sys.stdout):
            _show(result)
    return ALARM if result.scan.alarm else OK
