"""The parts of GPS that the simulator and the replay receiver share."""

import numpy as np
import pytest

from fixguard.errors import FixguardError
from fixguard.observations import LIGHT_M_S
from fixguard_hil.epochs import Epochs
from fixguard_hil.gps import message
from fixguard_hil.gps.codes import ca_codes
from fixguard_hil.gps.earth import to_ecef, to_geodetic
from fixguard_hil.gps.navigation_file import nearest, read_navigation
from fixguard_hil.gps.orbits import EPHEMERIS, satellite_state, sightings
from fixguard_hil.gps.solver import solve

WEEK, TOW_S = 2190, 518_400.0
MODEL = np.array([13 * 2.0**-30, -(2.0**-27), -(2.0**-24), 2.0**-23, 116736, -245760, -65536, 0])
SITE = (np.radians(47.0), np.radians(-122.0), 300.0)


@pytest.fixture(scope="module")
def orbits():
    rng = np.random.default_rng(1)
    orbits = np.zeros(33, EPHEMERIS)
    spreads = {"af0": 5e-4, "af1": 1e-11, "tgd": 1e-8, "m0": 3.1, "omega0": 3.1, "omega": 3.1}
    spreads |= {"delta_n": 5e-9, "omega_dot": 8e-9, "i_dot": 4e-10, "crc": 300, "crs": 100}
    for name, spread in (spreads | {"cuc": 8e-6, "cus": 8e-6, "cic": 2e-7, "cis": 2e-7}).items():
        orbits[name] = rng.uniform(-spread, spread, 33)
    orbits["prn"], orbits["e"], orbits["iode"] = np.arange(33), rng.uniform(0, 0.02, 33), 77
    orbits[["week", "toe", "toc", "sqrt_a", "i0"]] = (WEEK, TOW_S, TOW_S, 5153.6, 0.96)
    return message.as_broadcast(orbits)


def test_codes_begin_as_the_standard_lists_them():
    octal = [int("".join(map(str, (1 - code[:10]) // 2)), 2) for code in ca_codes()[1:]]
    assert [octal[prn - 1] for prn in (1, 2, 5, 10, 17, 23, 32)] == [
        *(0o1440, 0o1620, 0o1133, 0o1504, 0o1156, 0o1063, 0o1712)
    ]


def test_coordinates_go_both_ways():
    assert to_ecef(np.pi / 2, 0, 0)[2] == pytest.approx(6_356_752.3142, abs=1e-3)
    assert to_geodetic(*to_ecef(*SITE)) == pytest.approx(SITE, rel=1e-9)


def test_rates_are_those_of_position_and_clock(orbits):
    before, now, after = (satellite_state(orbits[7], TOW_S + t_s) for t_s in (999.5, 1000, 1000.5))
    assert np.subtract(after[0], before[0]) == pytest.approx(now[1], abs=1e-4)
    assert after[2] - before[2] == pytest.approx(now[3], abs=1e-7)


@pytest.mark.parametrize("inverted", [0, 1])
def test_message_carries_orbit_time_and_ionosphere(orbits, inverted):
    first = message.SUBFRAMES_A_WEEK - 5
    bits = "".join(map(str, message.encode(orbits[7], MODEL, WEEK, first, 5) ^ inverted))
    bits = str(inverted) * 2 + bits
    heard = message.Broadcast()
    for index in range(5):
        received = int(bits[: 302 + 300 * index], 2)
        data = message.checked_data(received, 10)
        assert message.start_tow_s(data) == 6 * (first + index)
        assert all(message.checked_data(received ^ 1 << bit, 10) is None for bit in range(300))
        heard.hear(7, data)
    assert heard.orbits[7] == orbits[7]
    assert heard.ionosphere.tolist() == MODEL.tolist()


@pytest.mark.parametrize("blunder_m", [0, 200, 300_000])
def test_solver_finds_a_moving_antenna_and_leaves_out_a_bad_range(orbits, blunder_m):
    velocity_m_s, offsets_s = np.array([10.0, -20.0, 5.0]), np.array([-0.5, 0, 0.5])
    places_m = to_ecef(*SITE) + velocity_m_s * offsets_s[:, None]
    seen = sightings(orbits[1:], TOW_S + offsets_s, places_m, MODEL)
    up = np.flatnonzero(seen["elevation_rad"][:, 1] > 0.1)
    range_m = (seen["range_m"] + seen["ionosphere_m"] + seen["troposphere_m"])[up]
    epochs = Epochs.blank(1, len(up) + 1)
    epochs.heads[["solved", "tow_s"]] = (True, TOW_S + 1e5 / LIGHT_M_S)
    channels = epochs.channels[0, :-1]
    channels["prn"], channels["cn0_dbhz"], channels["range_m"] = up + 1, 45, range_m[:, 1] + 1e5
    channels["range_rate_m_s"] = range_m[:, 2] - range_m[:, 0] + 30
    channels["range_m"][2] += blunder_m
    solve(epochs, orbits, MODEL, np.zeros(4))
    (head,) = epochs.heads
    assert head["satellites"] == len(up) - bool(blunder_m)
    assert head["ecef_m"] == pytest.approx(places_m[1], abs=0.02)
    assert head["velocity_m_s"] == pytest.approx(velocity_m_s, abs=0.03)
    assert (head["clock_bias_m"], head["clock_drift_m_s"]) == pytest.approx((1e5, 30), abs=0.03)
    assert channels["elevation_deg"] == pytest.approx(
        np.degrees(seen["elevation_rad"][up, 1]), 1e-3
    )


def test_real_ephemerides_agree_with_their_successors(corpus):
    orbits, model = read_navigation(corpus / "iq/nav/brdc0010.22n")
    assert (len(orbits), model[0], model[7]) == (422, 0.1211e-7, 0.1114e7)
    early, late = nearest(orbits, WEEK, TOW_S), nearest(orbits, WEEK, TOW_S + 7200)
    assert len(early) > 25
    for old, new in zip(early, late, strict=True):
        a, b = satellite_state(old, TOW_S + 3600), satellite_state(new, TOW_S + 3600)
        assert (*a[0], a[2]) == pytest.approx((*b[0], b[2]), abs=4)


def test_rinex_3_reads_as_rinex_2_does(corpus, tmp_path):
    source = corpus / "iq/nav/brdc0010.22n"
    lines = source.read_text().splitlines()
    text = [
        f"{'     3.04           N: GNSS NAV DATA    M: MIXED':60}RINEX VERSION / TYPE",
        *(f"GPS{k} {lines[at][2:50]:55}IONOSPHERIC CORR" for k, at in (("A", 3), ("B", 4))),
        lines[7],
        "R01 2022 01 01 00 15 00 1.0",
        "     1.0",
        "G01 2022 01 01 00 00 00" + lines[8][22:],
        *(" " + line.replace("D", "e") for line in lines[9:16]),
    ]
    path = tmp_path / "mixed.rnx"
    path.write_text("\r\n".join(text))
    (orbits, model), (expected, expected_model) = read_navigation(path), read_navigation(source)
    assert (orbits.tolist(), model.tolist()) == (expected[:1].tolist(), expected_model.tolist())
    path.write_text("\n".join(text[:-3]))
    with pytest.raises(FixguardError, match="damaged record at 'G01 2022"):
        read_navigation(path)
