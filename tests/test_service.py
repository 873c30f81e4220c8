"""The configuration, the stored state, the recorder's bound and the reminder."""

import re
import shutil
from contextlib import closing

import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import ROOT, fixguard
from fixguard.detector import Detector
from fixguard.errors import FixguardError
from fixguard.flight_record import Kind
from fixguard.session import Setup
from fixguard_companion.config import KEYS, load_config
from fixguard_companion.flags import Flags
from fixguard_companion.links import make_link
from fixguard_companion.recorder import Recorder
from fixguard_companion.store import SLOT_BYTES, Change, Store


def test_template_documents_every_key_with_a_valid_value(tmp_path):
    text = re.sub(r"(?m)^# (\w+ = )", r"\1", fixguard("template", "toml").out)
    assert sorted(re.findall(r"(?m)^(\w+) = ", text)) == sorted(KEYS)
    (tmp_path / "c.toml").write_text(text)
    config = load_config(tmp_path / "c.toml", {"action": "deny-gnss"})
    assert (config.fallback_mode, config.model) == ("land", tmp_path / "model.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('acton = "warn"', "unknown key 'acton'; did you mean 'action'"),
        ('action = "cut"', "'action' 'cut' is unknown"),
        ('action = "deny-gnss"\nfallback_mode = "RTL"', "would steer by the false position"),
        ('fallback_mode = "land"', "needs action"),
        ('arming_veto = "no"', "'arming_veto' must be true or false"),
        ("system = 300", "'system' must be a whole number"),
        ("mavlink = ", "line 1"),
    ],
)
def test_bad_configuration_names_the_key(text, cause, tmp_path):
    (tmp_path / "c.toml").write_text(text + "\n")
    with pytest.raises(FixguardError, match=cause):
        load_config(tmp_path / "c.toml", {})


def test_configuration_as_people_type_it(tmp_path):
    text = '\ufeffAction = "Deny_GNSS"\r\nfallback-mode = "ALT_HOLD"\r\n'
    (tmp_path / "c.toml").write_text(text, newline="")
    config = load_config(tmp_path / "c.toml", {})
    assert (config.action, config.fallback_mode) == ("deny-gnss", "althold")


@pytest.mark.parametrize("spec", ["udp:host", "tcp:1.2.3.4:99999", "ftp:a:1", "/dev/ttyS0,fast"])
def test_bad_link(spec):
    with pytest.raises(FixguardError, match="expected"):
        make_link(spec)


@pytest.mark.parametrize(
    ("spoilt", "alarm"), [([], "imu"), ([0], "position"), ([1], "imu"), ([0, 1], "stored_alarm")]
)
def test_torn_write_loses_only_itself(spoilt, alarm, tmp_path):
    with closing(Store(tmp_path)) as store:
        for store.state.alarm in (["position"], ["imu"]):
            assert store.save()
    content = bytearray((tmp_path / "state").read_bytes())
    for slot in spoilt:
        content[slot * SLOT_BYTES + 30] ^= 1
    (tmp_path / "state").write_bytes(content)
    with closing(Store(tmp_path)) as store:
        assert store.state.alarm == [alarm]


def test_version_1_state_opens(tmp_path):
    shutil.copy(ROOT / "tests/stored/state_v1", tmp_path / "state")
    with closing(Store(tmp_path)) as store:
        assert (store.state.alarm, store.state.changes) == (
            ["imu"],
            [Change(1, "EKF2_GPS_CTRL", 7)],
        )


def test_recordings_stay_within_their_limit(tmp_path):
    for _ in range(5):
        recorder = Recorder(tmp_path, 200_000, lambda: Setup(None, 1))
        for host_us in range(100):
            recorder.record(Kind.MAVLINK, host_us, bytes(1000))
        recorder.close(100)
        assert recorder.problem is None
    assert 150_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.fgr")) <= 200_000
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000004", "000005"]


def test_reminders_are_bounded():
    sent, detector = [], Detector(None)
    flags = Flags(sent.append, detector)
    flags.change(detector.restore_alarm(["imu"])[0], 0)
    for second in range(1000):
        flags.tick(second, second)
    assert sum(isinstance(m, mavlink.MAVLink_statustext_message) for m in sent) == 11
    assert sum(isinstance(m, mavlink.MAVLink_gnss_integrity_message) for m in sent) == 1001
