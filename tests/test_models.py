"""Model files, and models as the detector runs them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from conftest import ROOT
from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.model import combine
from fixguard.model_file import checksum, load_model, save_model
from fixguard_codegen import convert
from fixguard_codegen.cost import measure
from generated import scores_on_host

VERSION_1 = ROOT / "tests/stored/model_v1.json"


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
        (lambda text: text.replace('"offset": ', '"offset": 1', 2).replace("1-", "-1"), "checksum"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer fixguard"),
        (lambda text: "[]", "not a fixguard model"),
        (lambda text: "[" * 100_000, "not a model file"),
    ],
)
def test_bad_model_file(spoil, cause, combined, tmp_path):
    path = tmp_path / "model.json"
    save_model(combined, path)
    path.write_text(spoil(path.read_text().replace('"offset": 0', '"offset": 7')))
    with pytest.raises(FixguardError, match=cause):
        load_model(path)
