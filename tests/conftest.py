import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent
SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def outside(variable, default=None):
    """A folder of other people's data or programs; the test skips if it is absent."""
    path = os.environ.get(variable, default)
    if not path or not Path(path).is_dir():
        pytest.skip(f"{variable} names no folder")
    return Path(path)


@pytest.fixture(scope="session")
def corpus():
    return outside("FIXGUARD_CORPUS", ROOT.parent / "shared" / "corpus")


class Done:
    def __init__(self, process):
        self.status, self.out, self.err = process.returncode, process.stdout, process.stderr

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


def fixguard(*arguments):
    """Runs the command as a user would."""
    command = [sys.executable, "-m", "fixguard_cli", *map(str, arguments)]
    done = Done(subprocess.run(command, capture_output=True, text=True, timeout=300))
    assert "Traceback" not in done.err, done.err
    assert "Warning" not in done.err, done.err
    return done


@pytest.fixture
def rig(tmp_path):
    """Starts a scripted autopilot and the daemon, and waits until GNSS is trusted."""
    from flights import Flight
    from rig import Autopilot, Line, Watch

    with ExitStack() as stack:

        def start(vehicle, *options, link="udp", receiver=None, run=True):
            line = Line(link, tmp_path)
            stack.callback(line.unplug)
            autopilot = Autopilot(vehicle, line)
            if receiver:
                autopilot.flight, autopilot.receiver = Flight(5), Line(receiver, tmp_path)
                stack.callback(autopilot.receiver.unplug)
                options += ("--receiver", autopilot.receiver.spec)
            stack.callback(autopilot.stop)
            watch = Watch(tmp_path, "--mavlink", line.spec, *options)
            stack.callback(watch.stop, kill=True)
            if run:
                watch.start()
                autopilot.hear("GNSS trusted")
            return autopilot, watch

        yield start
