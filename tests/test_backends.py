"""`fixguard codegen`, the floating-point reference, and TFLite in both directions."""

import json
import pickle

import m2cgen
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from conftest import ROOT, fixguard
from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.model_file import load_model, save_model
from fixguard.tflite import LiteRt
from fixguard_codegen import convert, emit_c, emit_float_reference, export_tflite
from fixguard_codegen.tflite_export import Network
from generated import run_on_host
from vehicles import Vehicle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
VERSION_1 = ROOT / "tests/stored/model_v1.json"
X, Y = make_classification(3000, 6, n_informative=4, random_state=0)
COMPARE = """
#include <stdio.h>
#include "theirs.c"
#include "model_reference.c"
int main(void) {
    double row[6], out[2];
    while (fread(row, sizeof row, 1, stdin) == 1) {
        out[0] = THEIRS;
        out[1] = model_reference(row);
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        SVC(gamma=0.2),
        DecisionTreeClassifier(max_depth=5, random_state=0),
        RandomForestClassifier(5, max_depth=4, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scores_match_m2cgen_on_the_estimator_and_on_the_model(estimator, tmp_path):
    model = convert(estimator.fit(X[:200], Y[:200]), X[:1000])
    emit_float_reference(model, tmp_path)
    theirs = m2cgen.export_to_c(estimator, function_name="theirs")
    (tmp_path / "theirs.c").write_text(theirs)
    call = "(theirs(row, out), out[1] - 0.5)" if "void theirs" in theirs else "theirs(row)"
    flags = [f"-DTHEIRS={call}", "-w", "-fno-sanitize=all"]
    out = run_on_host(COMPARE, ["-lm"], tmp_path, X[1000:].tobytes(), *flags)
    ours = model.scores(X[1000:]) * model.unit
    for floats in np.frombuffer(out).reshape(-1, 2).T:
        assert np.mean((floats > 0) == (ours > 0)) >= 0.997
        assert np.quantile(np.abs(floats - ours), 0.99) < 0.01


def test_backends_name_what_they_cannot_write(tmp_path):
    model = convert(GaussianNB().fit(X, Y), X)
    with pytest.raises(FixguardError, match="m2cgen back end takes"):
        emit_float_reference(model, tmp_path)
    with pytest.raises(FixguardError, match="only one linear model or MLP"):
        export_tflite(model, tmp_path / "model.tflite")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("given_rows", [True, False])
@pytest.mark.parametrize("activation", [None, "relu", "tanh", "logistic"])
def test_int8_export_agrees_on_unscaled_features(activation, given_rows, tmp_path):
    rows = (X + 2) * np.logspace(-4, 5, 6)
    last = MLPClassifier((12, 6), activation, max_iter=60, learning_rate_init=0.01, random_state=0)
    estimator = make_pipeline(StandardScaler(), last if activation else LogisticRegression())
    model = convert(estimator.fit(rows[:1000], Y[:1000]), rows[:1000])
    path = tmp_path / "model.tflite"
    assert export_tflite(model, path, rows[:1000] if given_rows else None) > 0.98
    labels = LiteRt(np.arange(6), path.read_bytes(), 0.0).run(rows[1000:].T)[0] > 0
    assert np.mean(labels == estimator.predict(rows[1000:])) > 0.985


def own_network(path, kind, ending):
    """Flags a window whose second input is above its first."""
    network = Network()
    whole = kind == "int8"
    entry = network.tensor(kind, (1, 2), 4.0 * whole)
    weights = np.array([[1.0, -1], [-1, 1]][ending != "SOFTMAX" :]) / 100
    inputs = [entry, network.constant(kind, weights, 1e-4 * whole), -1]
    output = network.tensor(kind, (1, len(weights)), 0.05 * whole)
    network.apply("FULLY_CONNECTED", inputs, output, "RELU" if ending == "RELU" else "NONE")
    if ending == "LOGISTIC":
        output = network.apply(ending, [output], network.tensor(kind, (1, 1), whole / 256, -128))
    path.write_bytes(network.packed(output, {}).replace(b"fixguard", b"whatever"))
    return path


def describe(path, **described):
    path.with_name(f"{path.name}.json").write_text(json.dumps(described))
    return path


@pytest.mark.parametrize("kind", ["float32", "int8"])
@pytest.mark.parametrize("ending", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_a_users_own_network_scores_windows(kind, ending, tmp_path):
    path = own_network(tmp_path / "own.tflite", kind, ending)
    model = load_model(describe(path, features=["cn0_top_db", "peer_level_db"]))
    score = pickle.loads(pickle.dumps(model)).window_scorer()  # As a worker process gets it.
    window = np.zeros(FEATURE_COUNT, int)
    found = []
    for level in (200, -200, 30000, ABSENT):
        window[FEATURE_IDS["peer_level_db"]] = level
        found.append(score(window) and score(window) > 0)
    assert found == [True, False, True, None]
    with pytest.raises(FixguardError, match="runs as it is"):
        emit_c(model, tmp_path)


@pytest.mark.parametrize(
    ("ending", "described", "cause"),
    [
        ("NONE", None, "name its inputs in"),
        ("NONE", {"features": ["cn0_top_db"]}, "takes 2 inputs, but 1 are named"),
        ("NONE", {"features": ["cn0_top_db", "luck"]}, "'luck' is not one of"),
        ("NONE", {"features": ["cn0_top_db"] * 2, "treshold": 1}, "unknown key 'treshold'"),
        ("RELU", {"features": ["cn0_top_db"] * 2}, 'give the "threshold"'),
    ],
)
def test_an_ambiguous_network_is_refused(ending, described, cause, tmp_path):
    path = own_network(tmp_path / "own.tflite", "float32", ending)
    with pytest.raises(FixguardError, match=cause):
        load_model(describe(path, **described) if described else path)


def test_a_cut_tflite_file_is_refused(tmp_path):
    path = tmp_path / "model.tflite"
    export_tflite(load_model(VERSION_1), path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(FixguardError, match="LiteRT cannot run it"):
        load_model(path)


def test_scan_runs_an_exported_model(tmp_path):
    assert (
        fixguard("simulate", "clean-static", "--duration", 30, "--out", tmp_path / "sky").status
        == 0
    )
    rows, states = X[:, :2] * 100, []
    estimator = LogisticRegression().fit(rows, rows[:, 0] > 100)
    model = convert(estimator, rows, features=["cn0_change_db", "cn0_top_rise_db"])
    for name, threshold in (("usual", 0), ("jumpy", -(2**31))):
        save_model(model.with_threshold(threshold), tmp_path / "model.json")
        options = ["--backend", "tflite", "--name", name, "--out", tmp_path, "--json"]
        [written] = fixguard("codegen", tmp_path / "model.json", *options).json
        assert written["agreement"] > 0.98
        [result] = fixguard("scan", tmp_path / "sky", "--model", *written["files"], "--json").json
        states.append(result["events"][-1]["state"])
    assert states == ["trusted", "spoofed"]


def test_watch_runs_a_tflite_model(rig, tmp_path):
    path = own_network(tmp_path / "own.tflite", "float32", "NONE")
    # It flags a sky whose strongest signals are below 45 dB-Hz; the flight's are at 48.
    describe(path, features=["cn0_top_db", "has_fix"], threshold=-45 * 256 / 100)
    autopilot, _ = rig(Vehicle(), "--model", path, receiver="serial")
    autopilot.flight.cn0_dbhz[:] -= 5
    autopilot.hear("GNSS SPOOFED: classifier sees an attack")


def test_codegen_measures_and_documents(tmp_path):
    done = fixguard("codegen", VERSION_1, "--out", tmp_path, "--target", "cortex-m7", "--json")
    [cost] = done.json[0]["costs"]
    assert 0 < cost["mean_instructions"] <= cost["max_instructions"] < 500
    header = (tmp_path / "model.h").read_text()
    assert f"On cortex-m7: {cost['flash_bytes']} B of flash" in header
    assert "x[2] prompt_level_db (dB / 256): held within 8960 to 14080" in header
    refused = fixguard("codegen", VERSION_1, "--out", tmp_path, "--name", "2nd")
    assert (refused.status, "not a C identifier" in refused.err) == (2, True)
