"""Training, model files, and the generated C."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from conftest import ROOT, SANITIZERS, fixguard
from fixguard.errors import FixguardError
from fixguard.evaluation import judge_row, summarise
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.manifest import load_manifest
from fixguard.model import Linear
from fixguard.model_file import load_model, save_model
from fixguard_codegen import convert, emit_c
from fixguard_codegen.toolchain import WARNINGS, forbidden_imports
from fixguard_hil.campaign import simulate_campaign

DRIVER = """
#include <stdio.h>
#include "model.h"
int main(void) {
    int16_t row[COLUMNS], x[MODEL_INPUT_COUNT];
    while (fread(row, sizeof row, 1, stdin) == 1) {
        if (INPUTS) printf("%ld\\n", (long)model_score(X)); else printf("None\\n");
    }
    return (void)x, 0;
}
"""


def scores_in_c(model, rows, folder, optimize):
    emit_c(model, folder, optimize=optimize)
    (folder / "main.c").write_text(DRIVER)
    gathers = (
        ["-DINPUTS=model_inputs(row,x)", "-DX=x"] if model.features else ["-DINPUTS=1", "-DX=row"]
    )
    flags = [*WARNINGS, *SANITIZERS, f"-DCOLUMNS={rows.shape[1]}", *gathers]
    subprocess.run(["cc", *flags, "main.c", "model.c", "-o", "main"], cwd=folder, check=True)
    done = subprocess.run([folder / "main"], input=rows.tobytes(), capture_output=True, check=True)
    return done.stdout.decode().split()


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return simulate_campaign(tmp_path_factory.mktemp("campaign"), 60, 7)


@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_shipped_model_in_c_is_exact(optimize, tmp_path):
    model = load_model()
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(3000, FEATURE_COUNT)) * 10 ** rng.uniform(1, 4.5, (3000, 1))).clip(
        ABSENT, 32767
    )
    rows = rows.astype(np.int16)
    expected = [str(score) for score in map(model.window_scorer(), rows.tolist())]
    assert scores_in_c(model, rows, tmp_path, optimize) == expected
    whole = np.array(expected) != "None"
    assert 0 < whole.sum() < len(rows)
    assert (
        model.scores(rows[whole][:, model.features]).astype(str).tolist()
        == np.array(expected)[whole].tolist()
    )
    assert forbidden_imports([tmp_path / "model.c"], "cortex-m4", tmp_path) == set()


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_conversion_agrees_and_never_overflows(tmp_path_factory, seed):
    rows, labels = make_classification(4000, 13, n_informative=8, random_state=seed)
    rows = (rows + seed % 7) * np.logspace(-4, 5, 13)
    estimator = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        rows[:3000], labels[:3000]
    )
    model = convert(estimator, rows[:3000])
    assert np.mean(model.predict(rows[3000:]) == estimator.predict(rows[3000:])) >= 0.997
    worst = np.where(np.array(model.classifier.weights) > 0, 32767, -32768)
    x = np.vstack([model.quantize(rows[:200]), worst, -1 - worst]).astype(np.int16)
    exact = x.astype(object) @ np.array(model.classifier.weights, object) + model.classifier.bias
    assert scores_in_c(model, x, tmp_path_factory.mktemp("c"), "speed") == list(map(str, exact))


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (LogisticRegression(), "not been fitted"),
        (DecisionTreeClassifier(), "DecisionTreeClassifier is not supported"),
        (LogisticRegression().fit([[0], [1], [2]], [0, 1, 2]), "3 classes"),
    ],
)
def test_conversion_names_what_it_refuses(estimator, cause):
    with pytest.raises(FixguardError, match=cause):
        convert(estimator, [[0.0]])


def test_names_stay_text_in_c(tmp_path):
    model = load_model()
    odd = replace(model.inputs[0], name="*/\n#error escaped \\")
    emit_c(replace(model, inputs=(odd, *model.inputs[1:])), tmp_path)
    assert subprocess.run(["cc", *WARNINGS, "-c", "model.c"], cwd=tmp_path).returncode == 0
    with pytest.raises(FixguardError, match="not a C identifier"):
        emit_c(model, tmp_path, name="../x")


def test_version_1_file_opens_with_the_same_meaning():
    model = load_model(ROOT / "tests/stored/model_v1.json")
    assert [FEATURE_IDS[item.name] for item in model.inputs] == model.features
    assert model.scores([[1000] * len(model.inputs)]).tolist() == [1348584590]


def test_model_survives_saving_and_reformatting(tmp_path):
    path = tmp_path / "model.json"
    save_model(load_model(), path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8), newline="\r\n")
    assert load_model(path) == load_model()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"shift": ', '"shift": 1', 1), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer fixguard"),
        (lambda text: "[]", "not a fixguard model"),
        (lambda text: "[" * 100_000, "not a model file"),
    ],
)
def test_bad_model_file(spoil, cause, tmp_path):
    path = tmp_path / "model.json"
    save_model(load_model(), path)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(FixguardError, match=cause):
        load_model(path)


def test_shipped_model_catches_what_the_rules_miss(campaign):
    rows = load_manifest(campaign)
    rules, both = (summarise([judge_row(row, m) for row in rows]) for m in (None, load_model()))
    assert both.false_alarms == 0
    assert both.failed < rules.failed


def test_train_codegen_scan(campaign, tmp_path):
    path = tmp_path / "model.json"
    [trained] = fixguard("train", campaign, "--out", path, "--json").json
    [candidate] = trained["candidates"]
    assert candidate["p_detect"] > 0.2
    assert candidate["p_false_alarm"] < 0.002
    assert 0 < candidate["flash_bytes"] < 1000
    assert fixguard("codegen", path, "--out", tmp_path).status == 0
    assert "model_predict" in (tmp_path / "model.c").read_text()

    clean = campaign.parent / "rec0000"
    assert fixguard("scan", clean, "--model", path).status == 0
    model = load_model(path)
    save_model(replace(model, classifier=Linear((0,) * len(model.inputs), 1)), path)
    [result] = fixguard("scan", clean, "--model", path, "--json").json
    assert result["events"][-1]["state"] == "spoofed"
    assert result["events"][-1]["reasons"] == ["classifier sees an attack"]


def test_training_on_one_class_leaves_the_old_model(campaign, tmp_path):
    manifest, path = tmp_path / "clean.tsv", tmp_path / "model.json"
    rows = "".join(f"{campaign.parent}/rec000{n}\tclean\n" for n in (0, 2))
    manifest.write_text("file\tlabel\n" + rows)
    path.write_text("old")
    done = fixguard("train", manifest, "--out", path)
    assert (done.status, path.read_text()) == (2, "old")
    assert "0 of the recordings show an attack" in done.err
