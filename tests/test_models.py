"""Model files, and models as the detector runs them."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from conftest import ROOT
from fixguard.blocks import KINDS
from fixguard.detector import Detector
from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.model import combine
from fixguard.model_file import checksum, load_model, save_model
from fixguard.readers.mavlink import VehicleReader
from fixguard.readers.mavlink_frames import Framer
from fixguard_codegen import convert
from fixguard_codegen.cost import measure
from fixguard_hil.injection import Injection, Kind
from generated import scores_on_host
from vehicles import Vehicle

VERSION_1 = ROOT / "tests/stored/model_v1.json"
VERSION_2 = ROOT / "tests/stored/model_v2.json"


def windows(count=2000):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(count, FEATURE_COUNT)) * 10 ** rng.uniform(1, 4.5, (count, 1))
    rows[rng.random(rows.shape) < 0.05] = ABSENT
    return rows.clip(ABSENT, 32767).astype(np.int16)


@pytest.fixture(scope="module")
def combined():
    rng = np.random.default_rng(1)
    rows = np.rint(rng.normal(size=(600, 3)) * 300)
    attack = rows[:, 0] + rows[:, 1] > np.abs(rows[:, 2])
    rich = convert(
        HistGradientBoostingClassifier(max_iter=8).fit(rows, attack),
        rows,
        features=["prompt_rise_db", "risen_share", "agc_fall_share"],
        optional={"agc_fall_share"},
    )
    poor = convert(
        LogisticRegression().fit(rows[:, :2], attack),
        rows[:, :2],
        features=["cn0_top_db", "cn0_change_db"],
    )
    return combine([rich.with_threshold(100), poor])


@pytest.mark.parametrize("which", ["shipped", "version 1", "combined"])
def test_c_scores_each_window_as_the_detector_does(which, combined, tmp_path):
    model = {"shipped": load_model(), "version 1": load_model(VERSION_1)}.get(which, combined)
    expected = list(map(model.window_scorer(), windows().tolist()))
    assert 0 < expected.count(None) < len(expected)
    assert scores_on_host(model, windows(), tmp_path) == expected


def test_the_first_member_with_its_features_judges(combined):
    rich, poor = combined.members
    window = np.full(FEATURE_COUNT, 200)
    score = combined.window_scorer()
    window[FEATURE_IDS["agc_fall_share"]] = ABSENT
    assert score(window) == rich.scores([[200, 200, rich.inputs[2].low]])[0]
    window[FEATURE_IDS["risen_share"]] = ABSENT
    assert score(window) == poor.scores([[200, 200]])[0]
    window[FEATURE_IDS["cn0_top_db"]] = ABSENT
    assert score(window) is None
    with pytest.raises(FixguardError, match="ask one of its members"):
        combined.scores([[0, 0, 0]])
    assert measure(combined, "cortex-m4").flash_bytes > measure(rich, "cortex-m4").flash_bytes


def test_version_1_file_opens_with_the_same_meaning_and_checksum():
    model = load_model(VERSION_1)
    assert [FEATURE_IDS[item.name] for item in model.inputs] == model.features
    assert model.scores([[1000] * len(model.inputs)]).tolist() == [1348584590]
    assert checksum(model) == json.loads(VERSION_1.read_text())["sha256"]


def test_version_2_files_open_with_the_same_meaning():
    model, window = load_model(VERSION_2), [100] * FEATURE_COUNT
    assert {type(block) for block in model.blocks} == {*KINDS.values()}
    assert (model.window_scorer()(window), model.limits) == (-230570772, {"airspeed": 1.5})
    window[FEATURE_IDS["risen_share"]] = ABSENT
    assert model.window_scorer()(window) == -186200366
    knotted = load_model(VERSION_2.with_name("model_v2_knots.json"))
    assert knotted.scores([[0.01], [2], [1000]]).tolist() == [-190, 156, 173785]


@pytest.mark.parametrize(
    ("block", "key", "value", "cause"),
    [
        (0, "kind", "pickle", "'pickle' needs a newer fixguard"),
        (0, "reads", [0, 1, 3], "does not precede it"),
        (0, "weights", [0.5, 1, 2], "32-bit integers"),
        (0, "weights", [1, 2], "do not fit together"),
        (0, "shift", 99, "shift is out of range"),
        (1, "count", 41, "count of 1 to"),
        (3, "added", 7, "sum of squares"),
        (5, "start", 0, "does not cover"),
        (6, "features", [0] * 7, "cut short"),
        (8, "shift", 0, "could overflow"),
        (10, "shift", 0, "could overflow"),
    ],
)
def test_a_sound_checksum_does_not_excuse_unsound_blocks(block, key, value, cause, tmp_path):
    document = json.loads(VERSION_2.read_text())
    del document["sha256"]
    document["members"][0]["blocks"][block][key] = value
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(canonical.encode()).hexdigest()
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(FixguardError, match=cause):
        load_model(tmp_path / "model.json")


@pytest.mark.parametrize(("limits", "state"), [({}, "spoofed"), ({"position": 4}, "trusted")])
def test_a_model_can_widen_a_motion_checks_limit(limits, state):
    vehicle = Vehicle()
    vehicle.attack = Injection(Kind.JUMP, 40, 5, 40)
    detector = Detector(replace(load_model(VERSION_1), limits=limits))
    for batch in VehicleReader().read(Framer().feed(vehicle.fly(35), last=True)):
        detector.observe(batch)
    assert detector.verdict.state == state


def test_model_survives_saving_and_reformatting(combined, tmp_path):
    path, model = tmp_path / "model.json", replace(combined, limits={"airspeed": 1.5})
    save_model(model, path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8), newline="\r\n")
    assert load_model(path) == model
    assert load_model(path) != combined


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"shift": ', '"shift": 1', 1), "checksum"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer fixguard"),
        (lambda text: "[]", "not a fixguard model"),
        (lambda text: "[" * 100_000, "not a model file"),
    ],
)
def test_bad_model_file(spoil, cause, combined, tmp_path):
    path = tmp_path / "model.json"
    save_model(combined, path)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(FixguardError, match=cause):
        load_model(path)
