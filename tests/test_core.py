"""The rules' limits and the state machine, through the C interface."""

import numpy as np
import pytest

from fixguard._core import ffi, lib
from fixguard.detector import Detector
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.observations import REPORT, SIGNAL, Batch
from fixguard.readers.receiver import ReceiverStream
from fixguard.verdict import CHECKS, STATES
from flights import Flight

DB = 256
IDS = {check.name: check.id for check in CHECKS}
UNAVAILABLE, PASS, DOUBT, ATTACK = range(4)


def findings(**values):
    features, evidence = ffi.new("fg_features_t *"), ffi.new("fg_evidence_t *")
    features.values = [ABSENT] * FEATURE_COUNT
    for name, value in values.items():
        features.values[FEATURE_IDS[name]] = value
    lib.fg_check(features, evidence)
    return list(evidence.findings)


def test_absent_features_pass_nothing():
    assert set(findings()) == {UNAVAILABLE}


def test_every_check_has_words_that_fit_a_statustext():
    assert sorted(IDS.values()) == list(range(lib.FG_CHECK_COUNT))
    assert max(len(f"GNSS suspect: {check.reason}") for check in CHECKS) <= 50


SKY = {"peer_count": 13, "peer_level_db": 45 * DB}
RISE = {"cn0_change_db": 3 * DB, "cn0_top_rise_db": 3 * DB, "cn0_top_jitter_db": 0}
POWER = RISE | {"power_rise_db": DB, "power_step_db": DB}
PUSH = {"code_carrier_push_cm": 200, "code_carrier_misfit_cm": 10, "bend_share": 0}
PEAKS = {"cn0_top_rise_db": 0, "prompt_top_rise_db": 0, "risen_share": 128, "prompt_excess_db": DB}
FLAT = {"peer_spread_db": DB, "cn0_change_db": 0, "cn0_top_rise_db": 0}
RIPPLED = SKY | FLAT | {"peer_level_db": 42 * DB, "cn0_top_rise_db": -2 * DB}
RISEN = PEAKS | {"prompt_rise_db": 3 * DB, "prompt_level_db": 46 * DB, "prompt_fall_db": 0}
EMERGING = RISEN | {"cn0_top_rise_db": ABSENT}
TAPS = RISEN | {"bend_share": 0, "level_misfit_db": 4 * DB}
SINKING = TAPS | {"prompt_excess_db": 2 * DB, "prompt_fall_db": DB}
SETTLING = {"position_astray_m": 1000, "fix_steady_s": 1, "position_jump_m": 0}
THROWN = {
    "clock_step_m": 300,
    "fix_steady_s": 0,
    "range_step_count": 0,
    "code_carrier_scatter_cm": 0,
}
CALM = {"fix_steady_s": 10, "code_carrier_scatter_cm": 499}


@pytest.mark.parametrize(
    ("check", "feature", "harmless", "hostile", "others"),
    [
        ("cn0_spread", "peer_spread_db", 379, 378, SKY),
        ("cn0_spread", "peer_lowest_deg", 30, 29, SKY | {"peer_spread_db": 0}),
        ("cn0_spread", "peer_lowest_deg", 20, 19, SKY | {"peer_spread_db": DB}),
        ("cn0_spread", "peer_count", 5, 6, SKY | {"peer_spread_db": 0}),
        ("cn0_rise", "cn0_top_db", 54 * DB - 1, 54 * DB, RISE),
        ("cn0_rise", "unheard_count", 2, 3, {"cn0_top_db": 56 * DB}),
        ("constellation", "gps_rise_db", 3 * DB - 1, 3 * DB, {"system_loss_db": 15 * DB}),
        ("band_power", "power_rise_db", DB - 1, DB, POWER),
        ("band_power", "power_step_db", 50, 51, POWER),
        ("band_power", "cn0_top_rise_db", 2 * DB - 1, 2 * DB, POWER),
        ("code_carrier", "code_carrier_common_cm", 279, 280, {"code_carrier_error_cm": 10}),
        ("code_carrier", "code_carrier_error_cm", 101, 100, {"code_carrier_common_cm": 500}),
        ("band_split", "band_split_count", 1, 2, {}),
        ("clock_step", "range_step_count", 3, 4, {}),
        ("clock_step", "clock_step_m", 149, 150, {}),
        ("position_velocity", "position_jump_m", 49, 50, {"fix_steady_s": 10}),
        ("position_velocity", "position_jump_m", 79, 80, CALM),
        ("position_velocity", "fix_steady_s", 9, 10, {"position_jump_m": 500}),
        ("peak_power", "prompt_rise_db", 2 * DB - 1, 2 * DB, PEAKS),
        (
            "peak_power",
            "level_tilt_db",
            201,
            200,
            PEAKS | {"prompt_rise_db": 2 * DB, "level_misfit_db": 100},
        ),
        ("peak_shape", "misshapen_share", 152, 153, {"risen_share": 64}),
        ("cn0_spread", "cn0_top_rise_db", 1 - DB, -DB, SKY | FLAT),
        ("cn0_spread", "cn0_change_db", DB - 1, DB, SKY | FLAT),
        ("cn0_spread", "peer_level_db", 44 * DB - 1, 44 * DB, RIPPLED),
        ("cn0_spread", "peer_spread_db", 204, 203, RIPPLED),
        ("cn0_spread", "cn0_top_rise_db", DB - 1, DB, RIPPLED),
        ("peak_shape", "risen_share", 63, 64, {"misshapen_share": 256}),
        ("peak_power", "prompt_top_rise_db", -1, 0, RISEN),
        ("peak_power", "cn0_top_jitter_db", DB, DB - 1, RISEN | {"prompt_top_rise_db": 3 * DB}),
        ("peak_power", "cn0_top_jitter_db", 51, 50, RISEN | {"prompt_top_rise_db": 100}),
        ("peak_power", "prompt_level_db", 50 * DB - 1, 50 * DB, EMERGING),
        ("peak_power", "prompt_fall_db", 75, 76, EMERGING),
        ("peak_power", "cn0_top_rise_db", ABSENT, 0, EMERGING),
        ("peak_power", "level_misfit_db", 664, 665, TAPS | {"prompt_excess_db": 2 * DB}),
        ("peak_power", "prompt_excess_db", 2 * DB - 1, 2 * DB, TAPS),
        ("peak_power", "rival_share", 37, 38, TAPS),
        ("peak_power", "prompt_level_db", 52 * DB - 1, 52 * DB, TAPS),
        ("peak_power", "cn0_top_rise_db", ABSENT, 0, SINKING),
        ("peak_power", "level_misfit_db", 4 * DB, ABSENT, TAPS | {"prompt_fall_db": DB}),
        ("position_velocity", "position_astray_m", 999, 1000, SETTLING),
        ("position_velocity", "position_jump_m", 6, 5, SETTLING),
        ("clock_step", "fix_steady_s", 0, 1, THROWN),
        ("clock_step", "range_step_count", 0, 1, THROWN),
        ("code_carrier", "code_carrier_push_cm", 139, 140, PUSH),
        ("code_carrier", "code_carrier_misfit_cm", 67, 66, PUSH),
        ("code_carrier", "bend_share", 109, 108, PUSH),
        ("rival_signal", "rival_fourth_share", 203, 204, {}),
        ("second_peak", "second_peak_count", 2, 3, {}),
    ],
)
def test_both_sides_of_a_limit(check, feature, harmless, hostile, others):
    assert findings(**others | {feature: harmless})[IDS[check]] < ATTACK
    assert findings(**others | {feature: hostile})[IDS[check]] == ATTACK


@pytest.mark.parametrize(("score", "state"), [(2**31 - 2, "suspect"), (2**31 - 1, "spoofed")])
def test_one_gross_score_is_an_alarm(judge, score, state):
    evidence = ffi.new("fg_evidence_t *", {"t_us": judge.t_s * 10**6})
    lib.fg_evidence_add_score(evidence, score)
    lib.fg_judge_weigh(judge.core, evidence)
    assert judge.state == state


class Judge:
    def __init__(self):
        self.core = ffi.new("fg_judge_t *")
        lib.fg_judge_init(self.core)
        self.t_s = 0

    def weigh(self, seconds=1, **found):
        for _ in range(seconds):
            evidence = ffi.new("fg_evidence_t *", {"t_us": self.t_s * 10**6})
            for name, finding in found.items():
                evidence.findings[IDS[name]] = finding
            lib.fg_judge_weigh(self.core, evidence)
            self.t_s += 1
        return self.state

    @property
    def state(self):
        return STATES[self.core.verdict.state]


@pytest.fixture
def judge():
    judge = Judge()
    assert judge.weigh(10, code_carrier=PASS) == "trusted"
    return judge


def test_one_finding_is_suspicion_and_holds_the_baselines(judge):
    assert judge.core.verdict.baselines == lib.FG_BASELINES_LEARN
    assert judge.weigh(code_carrier=ATTACK) == "suspect"
    assert judge.core.verdict.baselines == lib.FG_BASELINES_HOLD
    assert judge.weigh(4, code_carrier=PASS) == "suspect"
    assert judge.weigh(code_carrier=PASS) == "trusted"


def test_gross_finding_counts_as_two(judge):
    assert judge.weigh(code_carrier=lib.FG_FINDING_GROSS) == "suspect"
    assert judge.weigh(code_carrier=ATTACK) == "spoofed"


@pytest.mark.parametrize(("taps", "state"), [({}, "suspect"), ({"bend_share": 0}, "spoofed")])
def test_one_gross_drift_is_enough_only_with_taps(judge, taps, state):
    found = findings(code_carrier_common_cm=560, code_carrier_error_cm=10, **taps)
    assert judge.weigh(code_carrier=found[IDS["code_carrier"]]) == state


def test_flickering_attack_adds_up(judge):
    for _ in range(3):
        judge.weigh(code_carrier=ATTACK)
        judge.weigh(code_carrier=PASS)
    assert judge.state == "spoofed"


def test_doubt_never_becomes_an_alarm(judge):
    assert judge.weigh(1000, code_carrier=DOUBT, receiver_flag=DOUBT) == "suspect"


def test_trust_lapses_but_an_alarm_does_not(judge):
    lib.fg_judge_wait(judge.core, 13 * 10**6)
    assert judge.state == "unknown"
    judge.weigh(clock_step=ATTACK)
    lib.fg_judge_wait(judge.core, 10**12)
    assert judge.state == "spoofed"


def test_alarm_ends_by_itself_only_on_the_ground(judge):
    judge.weigh(clock_step=ATTACK)
    assert judge.weigh(1000, code_carrier=PASS) == "spoofed"
    lib.fg_judge_set_on_ground(judge.core, True)
    assert judge.weigh(290, code_carrier=PASS) == "spoofed"
    judge.weigh(code_carrier=DOUBT)
    assert judge.weigh(290, code_carrier=PASS) == "spoofed"
    assert judge.weigh(20, code_carrier=PASS) == "trusted"


def test_baselines_outlast_an_alarm_for_ten_minutes(judge):
    judge.weigh(clock_step=ATTACK)
    judge.weigh(598, code_carrier=PASS)
    assert judge.core.verdict.baselines == lib.FG_BASELINES_HOLD
    assert judge.weigh(code_carrier=PASS) == "spoofed"
    assert judge.core.verdict.baselines == lib.FG_BASELINES_RENEW


def test_cleared_alarm_must_earn_trust_and_can_return(judge):
    judge.weigh(clock_step=ATTACK)
    judge.weigh(10, code_carrier=PASS)
    lib.fg_judge_clear(judge.core)
    assert judge.state == "unknown"
    assert judge.weigh(3, code_carrier=PASS) == "trusted"
    assert judge.weigh(3, code_carrier=ATTACK) == "spoofed"


@pytest.mark.parametrize(("per_system", "dropped"), [(24, False), (25, True)])
def test_holds_96_signals_and_counts_the_rest(per_system, dropped):
    detector = Detector(None)
    for batch in ReceiverStream().feed(Flight(per_system=per_system).cruise(5).data):
        detector.observe(batch)
    assert (detector.dropped_signals > 0) is dropped


def test_primary_signals_displace_others():
    peers = []
    detector = Detector(None, lambda _, values: peers.append(values[FEATURE_IDS["peer_count"]]))
    # 64 primary signals among 160, and the Galileo ones listed after the table is full.
    flight = Flight(per_system=40)
    flight.cn0_dbhz[flight.primary & (flight.satellite > 32)] = 0
    for batch in ReceiverStream().feed(flight.cruise(5).data):
        detector.observe(batch)
    assert set(peers) == {64}


@pytest.mark.parametrize("rate_hz", [1, 10])
def test_judging_at_the_end_of_each_epoch_changes_nothing(rate_hz):
    flight = Flight(rate_hz).cruise(30)
    flight.code_drift_m_s = 1.0
    stream, detector, events = ReceiverStream(), Detector(None), []
    for epoch in flight.cruise(15).epochs:
        for batch in stream.feed(epoch):
            events += detector.observe(batch)
        events += detector.end_epoch()
    assert events == flight.events


def test_window_closes_with_its_last_message():
    flight = Flight(10).cruise(30)
    flight.north_m += 100
    detector = Detector(None)
    for batch in ReceiverStream().feed(flight.cruise(0.1).data):
        detector.observe(batch)
    assert detector.verdict.state == "spoofed"


def test_report_may_not_point_outside_its_signals():
    reports = np.zeros(1, REPORT)
    reports["signal_count"] = 2
    with pytest.raises(ValueError, match="past the end"):
        Detector(None).observe(Batch(reports, np.zeros(1, SIGNAL)))
