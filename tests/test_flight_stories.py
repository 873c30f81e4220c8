"""What the signal-level checks make of harmless and hostile flights, at every data rate."""

import numpy as np
import pytest

from flights import LIGHT_M_S, WEEK_S, Flight, nmea

RATES_HZ = [1, 5, 10, 50]


@pytest.fixture(params=RATES_HZ)
def flight(request):
    return Flight(request.param).cruise(40)


def flatten(flight):
    flight.cn0_dbhz[:] = 45


def overpower(flight):
    flight.cn0_dbhz += 8


def drown_other_systems(flight):
    flight.cn0_dbhz += np.where(flight.gps, 4, -40)


def add_power(flight):
    flight.cn0_dbhz += 4
    flight.agc = 3500


def push_code(flight):
    flight.code_drift_m_s = 1.2


def push_gps_code(flight):
    flight.code_drift_m_s = 1.2 * (flight.gps & flight.primary)


def forge_one_band(flight):
    flight.code_error_m += 400 * (flight.gps & flight.primary & (flight.satellite > 6))


def step_ranges(flight):
    flight.messages.remove("clock")
    flight.step_ranges(500, lock_lost=True)


def step_clock(flight):
    flight.clock_ns += 2000


def jump(flight):
    flight.north_m += 100


@pytest.mark.parametrize(
    ("attack", "check", "within_s"),
    [
        (flatten, "cn0_spread", 6),
        (overpower, "cn0_rise", 4),
        (drown_other_systems, "constellation", 6),
        (add_power, "band_power", 3),
        (push_code, "code_carrier", 6),
        (push_gps_code, "code_carrier", 6),
        (forge_one_band, "band_split", 3),
        (step_ranges, "clock_step", 0),
        (step_clock, "clock_step", 0),
        (jump, "position_velocity", 0),
    ],
)
def test_attack_alarms_for_its_own_reason_at_every_rate(attack, check, within_s):
    times_s = []
    for rate_hz in RATES_HZ:
        flight = Flight(rate_hz).cruise(40)
        attack(flight)
        alarm = flight.cruise(12).alarm
        assert [cause.name for cause in alarm.causes] == [check]
        times_s.append(alarm.t_s)
    assert min(times_s) >= 40
    assert max(times_s) <= 40 + within_s
    assert max(times_s) - min(times_s) <= 1


def test_clean_flight_is_trusted_after_two_seconds(flight):
    assert [(event.t_s, event.state) for event in flight.events] == [(2, "trusted")]


def test_alarm_outlasts_the_attack():
    flight = Flight().cruise(40)
    jump(flight)
    assert flight.cruise(900).states == ["trusted", "spoofed"]


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_week_rollover_is_seamless(rate_hz):
    flight = Flight(rate_hz, week_s=WEEK_S - 20).cruise(40)
    jump(flight)
    assert [(e.t_s, e.state) for e in flight.cruise(2).events] == [(2, "trusted"), (40, "spoofed")]


@pytest.mark.parametrize("gap_s", [4, 60, 4000])
def test_logging_gap_is_unknown_not_an_attack(gap_s):
    flight = Flight(5).cruise(40).cruise(gap_s, logged=False)
    flight.north_m += 5000
    flight.step_ranges(12_345, lock_lost=True)
    events = flight.cruise(20).events
    assert [event.state for event in events] == ["trusted", "unknown", "trusted"]
    assert events[1].reasons == ["no recent data to judge"]
    assert events[1].t_s < 44 <= 40 + gap_s < events[2].t_s


@pytest.mark.parametrize("lock_lost", [False, True])
def test_clock_steering_by_a_millisecond(flight, lock_lost):
    flight.step_ranges(-LIGHT_M_S / 1000, lock_lost=lock_lost)
    assert flight.cruise(15).states == ["trusted"]


def test_clock_steering_of_the_code_alone(flight):
    flight.code_error_m += LIGHT_M_S / 1000
    assert flight.cruise(15).states == ["trusted"]


def test_receiver_restart(flight):
    week_s, cn0_dbhz = flight.week_s, flight.cn0_dbhz
    flight.week_s = flight.uptime_s = 0
    flight.has_fix, flight.cn0_dbhz = False, cn0_dbhz * 0
    flight.step_ranges(87_654, lock_lost=True).cruise(8)
    flight.cn0_dbhz = cn0_dbhz
    flight.cruise(5)
    flight.week_s, flight.has_fix = week_s + 14, True
    flight.cruise(20)
    assert flight.states == ["trusted", "degraded", "trusted"]
    assert flight.events[-1].t_s < 60


def test_time_running_backwards_with_a_fix_is_suspect(flight):
    flight.week_s -= 500
    assert flight.cruise(15).states == ["trusted", "suspect", "trusted"]


@pytest.mark.parametrize(("agc", "jamming"), [(5000, False), (2500, True)])
def test_a_fade_is_called_jamming_only_on_rf_evidence(flight, agc, jamming):
    flight.cn0_dbhz -= 15
    flight.agc = agc
    flight.cruise(15)
    flight.cn0_dbhz += 15
    flight.agc = 5000
    assert flight.cruise(15).states == ["trusted", "degraded", "trusted"]
    assert any("jamming" in event.reasons for event in flight.events) is jamming


def test_carried_out_of_a_hangar():
    flight = Flight()
    flight.cn0_dbhz -= 14
    flight.cruise(120)
    flight.cn0_dbhz += 19
    assert "suspect" not in flight.cruise(120).states


def test_sky_that_flattens_slowly_is_not_an_attack():
    flight = Flight().cruise(100)
    for _ in range(300):
        flight.cn0_dbhz += (45 - flight.cn0_dbhz) / 60
        flight.cruise(1)
    assert flight.states == ["trusted"]


def test_counterfeit_from_the_first_epoch_is_never_trusted():
    flight = Flight()
    flatten(flight)
    assert flight.cruise(20).states == ["suspect", "spoofed"]


@pytest.mark.parametrize(("gain_db", "alarm"), [(0, False), (10, True)])
def test_switched_on_beside_a_spoofer_that_drowns_glonass(gain_db, alarm):
    flight = Flight()
    flight.cn0_dbhz += gain_db
    unheard = nmea("GLGSV,1,1,03,68,42,076,,69,55,120,,70,31,300,,0")
    flight.epochs = [epoch + unheard for epoch in flight.cruise(6).epochs]
    assert (flight.alarm is not None) is alarm


def test_switched_on_with_one_system_far_below_gps():
    flight = Flight()
    flight.cn0_dbhz[~flight.gps] -= 27
    assert flight.cruise(300).states == ["suspect"]


def test_band_delayed_by_the_hardware():
    flight = Flight()
    flight.code_error_m += 2350 * ~flight.primary
    assert flight.cruise(40).states == ["trusted"]


@pytest.mark.parametrize(("moved_m", "alarm"), [(600, False), (20_000, True)])
def test_fix_returning_after_an_outage(flight, moved_m, alarm):
    flight.has_fix = False
    flight.cruise(20)
    flight.has_fix = True
    flight.north_m += moved_m
    assert (flight.cruise(3).alarm is not None) is alarm
    assert ("trusted" in flight.cruise(12).states[1:]) is not alarm


@pytest.mark.parametrize(("returns", "alarm"), [(True, False), (False, True)])
def test_jump_while_the_fix_is_poor_counts_only_if_it_stays(flight, returns, alarm):
    flight.used = 5
    flight.north_m += 600
    flight.cruise(2)
    flight.north_m -= 600 * returns
    flight.cruise(1).used = 14
    assert (flight.cruise(4).alarm is not None) is alarm


def test_clock_that_comes_right_as_a_poor_fix_recovers(flight):
    flight.used = 5
    flight.clock_ns += 600
    flight.cruise(5).used = 14
    flight.clock_ns -= 600
    assert flight.cruise(10).alarm is None


@pytest.mark.parametrize(("loss_db", "alarm"), [(25, False), (8, True)])
def test_clock_may_come_right_as_lost_signals_return_but_not_after_a_fade(flight, loss_db, alarm):
    losses_db = loss_db * (flight.satellite <= 6)
    flight.cn0_dbhz = flight.cn0_dbhz - losses_db
    flight.cruise(3).clock_ns += 600
    flight.cruise(2 + 1 / flight.rate_hz).clock_ns -= 600  # To the end of a window.
    flight.cn0_dbhz = flight.cn0_dbhz + losses_db
    assert (flight.cruise(10).alarm is not None) is alarm


def test_dash_while_the_fix_is_poor_is_no_jump(flight):
    flight.used, flight.speed_m_s = 5, 60
    flight.cruise(20).speed_m_s = 10
    flight.used = 14
    assert flight.cruise(10).alarm is None


def test_receivers_own_flag_is_only_suspicion(flight):
    flight.spoofing_flag = 3
    assert flight.cruise(10).states == ["trusted", "suspect"]


def test_status_messages_alone_earn_no_trust():
    flight = Flight()
    flight.messages = ["status", "rf"]
    assert flight.cruise(30).events == []


def test_lasting_fade_is_relearnt_and_its_end_is_no_attack():
    flight = Flight().cruise(40)
    flight.cn0_dbhz -= 8
    flight.cruise(200)
    flight.cn0_dbhz += 8
    assert flight.cruise(60).states == ["trusted", "degraded", "trusted"]
