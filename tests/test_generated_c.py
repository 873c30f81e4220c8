"""The generated C equals Python for every input, and stays within its static bounds."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixguard.blocks import Curve, Dense, Kernel, Neighbours, Squares, Trees
from fixguard.errors import FixguardError
from fixguard.model import Input, Model
from fixguard.model_file import load_model, save_model
from fixguard_codegen import convert, emit_c
from fixguard_codegen.bounds import Timing, stack_bound
from fixguard_codegen.c import trees as tree_source
from fixguard_codegen.cost import least_flash_bytes, measure
from fixguard_codegen.toolchain import WARNINGS, link
from generated import (
    check_on_target,
    extreme_inputs,
    forbidden_imports,
    run_on_host,
    scores_on_host,
)
from test_conversion import DATA, FAMILIES, NEIGHBOURS, X, fitted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BUILDS = [("cortex-m4", "speed"), ("cortex-m0plus", "speed"), ("cortex-m7", "size")]


def converted(name, data="nine-orders"):
    return convert(fitted((FAMILIES | NEIGHBOURS)[name], DATA[data]), DATA[data])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((name, "nine-orders") for name in ("logistic", "rbf-svm", "tree", "boosting", "mlp")),
        *((name, "heavy-tails") for name in ("tanh", "weighted-knn")),
        ("stacking", "whole-numbers"),
    ],
)
def test_converted_models_are_exact_everywhere(name, data, tmp_path):
    model = converted(name, data)
    save_model(model, tmp_path / "model.json")
    x = np.vstack([model.quantize(DATA[data][-300:]), extreme_inputs(300, 7)])
    stored = load_model(tmp_path / "model.json")
    assert scores_on_host(stored, x, tmp_path) == model.quantized_scores(x).tolist()
    for target, optimize in BUILDS:
        assert check_on_target(model, x[296:304], tmp_path, target, optimize) > 0.2
    assert forbidden_imports([tmp_path / "model.c"], "cortex-m0plus", tmp_path) == set()


def random_block(rng, known):
    """Of any kind, with parameters of any size. It may well be one that could overflow."""

    def numbers(*shape):
        return rng.integers(-(2**30), 2**30, shape) >> rng.choice([0, 8, 15, 15, 16, 18, 23, 29])

    def tree(depth):
        if not depth or rng.random() < 0.15:
            return int(rng.choice(leaves))
        threshold = int(rng.integers(-(2**15) - 9, 2**15 + 9) >> rng.integers(6)) | mask
        return int(rng.integers(count)), threshold, tree(depth - 1), tree(depth - 1)

    start, count = rng.integers(len(known.low)), int(rng.choice([1, 2, 3, 7, 18, 70]))
    reads = np.arange(start, len(known.low))[:count]
    reads = reads if rng.random() < 0.6 else rng.integers(len(known.low), size=count)
    reads[-1] = len(known.low) - 1 if rng.random() < 0.5 else reads[-1]
    count, outputs, shift = len(reads), int(rng.choice([1, 3, 8])), int(rng.choice([0, 3, 15, 33]))
    leaves, mask = numbers(9) >> 4, int(rng.choice([0, 127]))
    match rng.integers(7):
        case 0:
            ends = [(0, 32767), (-32768, 32767), (-900, 900), (1 - 2**31, 2**31 - 1)][
                rng.integers(4)
            ]
            return Dense(reads, numbers(outputs, count), numbers(outputs), shift, *ends)
        case 1:
            return Dense(reads, numbers(count), numbers(count), shift, -(2**14), 2**14)
        case 2:
            return Curve(reads, numbers(9) * 2, -(2**16), 14)
        case 3:
            return Squares(reads, int(rng.integers(count + 1)), shift, 2**29)
        case 4:
            return Trees.of(reads, [tree(rng.integers(6)) for _ in range(outputs)])
        case 5:
            spacing = int(rng.choice([0, 20, 28, 34]))
            return Kernel(reads, numbers(5, count), numbers(5), abs(numbers(9)), spacing, shift)
    points, votes = numbers(4, count)[rng.integers(4, size=12)], rng.integers(2, size=12)
    return Neighbours(reads, points, votes, outputs, int(rng.choice([1, 2])), int(rng.integers(2)))


def random_model(seed):
    rng = np.random.default_rng(seed)
    inputs = tuple(Input(f"x{i}", -1, 1, 0, 0) for i in range(rng.choice([1, 2, 5, 13, 70])))
    model, wanted = Model(inputs, (Dense([0], [1], [0]),)), rng.integers(2, 8)
    while len(model.blocks) < wanted:
        known = model.ranges[0]
        for more in model.ranges[1:]:
            known = known.joined(more)
        try:
            model = Model(inputs, (*model.blocks, random_block(rng, known)))
        except ValueError:
            continue
    # The score hangs on every value, so that no wrong one goes unseen.
    made = np.arange(len(inputs), sum(len(part.low) for part in model.ranges))
    if rng.random() < 0.6:
        shift = max(0, int(sum(part.reach.sum() for part in model.ranges)).bit_length() - 30)
        total = Dense(made, np.ones((1, len(made)), int), [0], shift)
        model = Model(inputs, (*model.blocks, total))
    return model


@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_whatever_range_analysis_accepts_is_exact(tmp_path_factory, seed):
    model, folder = random_model(seed), tmp_path_factory.mktemp("c")
    x = extreme_inputs(200, len(model.inputs), seed)
    scores = model.quantized_scores(x)
    assert model.score_range[0] <= scores.min() <= scores.max() <= model.score_range[1]
    assert scores_on_host(model, x, folder) == scores.tolist()
    check_on_target(model, x[:12], folder, *BUILDS[seed % len(BUILDS)])


@pytest.mark.parametrize("inline_splits", [0, 8000])
def test_early_exit_is_exact_at_any_threshold(inline_splits, monkeypatch, tmp_path):
    monkeypatch.setattr(tree_source, "MAX_INLINE_SPLITS", inline_splits)
    model, x = converted("forest"), extreme_inputs(500, 7)
    for threshold in (0, 120):  # Both are sums that tied votes reach exactly.
        moved = model.with_threshold(threshold)
        assert 0 in moved.quantized_scores(x)
        assert scores_on_host(moved, x, tmp_path) == moved.quantized_scores(x).tolist()
    cost = measure(model, "cortex-m4", rows=DATA["nine-orders"][:50])
    assert cost.mean_instructions < cost.max_instructions * 0.7


QUANTISE = """
#include <stdio.h>
#include "model_float.h"
int main(void) {
    MODEL_REAL raw[MODEL_INPUT_COUNT];
    int16_t x[MODEL_INPUT_COUNT];
    while (fread(raw, sizeof raw, 1, stdin) == 1 && model_quantize(raw, x)) {
        fwrite(x, sizeof x, 1, stdout);
    }
    return 0;
}
"""


@pytest.mark.parametrize(("real", "slack"), [("double", 0), ("float", 1)])
@pytest.mark.parametrize("data", ["nine-orders", "heavy-tails"])
def test_quantiser_for_floats(data, real, slack, tmp_path):
    model = convert(
        fitted(FAMILIES["forest"], DATA[data]),
        DATA[data],
        min_agreement=0.9999 if data == "heavy-tails" else 0,
    )
    assert any(item.knots for item in model.inputs) == (data == "heavy-tails")
    halves = [[i.centre + (k + 0.5) * 2.0**-i.shift for i in model.inputs] for k in range(-2, 3)]
    far = np.outer([np.inf, -np.inf, 1e30, 0, np.nan, 1], np.ones(7))
    rows = np.vstack([DATA[data], halves, far]).astype({"float": "f4", "double": "f8"}[real])
    emit_c(model, tmp_path)
    out = run_on_host(QUANTISE, ["model.c"], tmp_path, rows.tobytes(), f"-DMODEL_REAL={real}")
    x = np.frombuffer(out, np.int16).reshape(-1, 7)
    assert np.abs(x.astype(int) - model.quantize(rows[:-2])).max() <= slack


def test_self_test_catches_a_changed_weight(tmp_path):
    emit_c(converted("logistic"), tmp_path, optimize="size")
    main = '#include "model.h"\nint main(void) { return !model_self_test(); }\n'
    run_on_host(main, ["model.c"], tmp_path, b"")
    source = tmp_path / "model.c"
    source.write_text(re.sub(r"\{-?\d+,", "{12345,", source.read_text(), count=1))
    with pytest.raises(subprocess.CalledProcessError, match="main'"):
        run_on_host(main, ["model.c"], tmp_path, b"")


def test_names_stay_text_in_c(tmp_path):
    model, text = converted("logistic"), "*/\n#error escaped ??/"
    odd = replace(model.inputs[0], name=text + "\\")
    provenance = {"estimator": text, "classes": [text, text], "agreement": text}
    emit_c(replace(model, inputs=(odd, *model.inputs[1:]), provenance=provenance), tmp_path)
    subprocess.run(["cc", *WARNINGS, "-c", "model.c"], cwd=tmp_path, check=True)
    for name in ("../x", "2nd", "", "naïve", "a\n"):
        with pytest.raises(FixguardError, match="not a C identifier"):
            emit_c(model, tmp_path, name=name)


def test_cost_of_a_line_is_its_exact_count():
    model = convert(fitted(FAMILIES["logistic"], X), X)
    cost = measure(model, "cortex-m4", rows=X[:5])
    assert cost.mean_instructions == cost.max_instructions <= 24
    assert cost.latency_us == pytest.approx(cost.max_cycles / 168)
    assert 0 < least_flash_bytes(model) < measure(model, "cortex-m4", "size").flash_bytes <= 120


def test_bounds_refuse_what_they_cannot_prove(tmp_path):
    source = tmp_path / "model.c"
    source.write_text(
        "int spin(volatile int *x) {\n    while (*x) {\n    }\n    return 1;\n}\n"
        "int deep(volatile int *x) { return *x ? deep(x) - deep(x + 1) : 1; }\n"
    )
    image = link([source], ["spin", "deep"], "cortex-m4", tmp_path, "-Os")
    with pytest.raises(FixguardError, match="loop whose bound is unknown"):
        Timing(image, source).instructions("spin")
    with pytest.raises(FixguardError, match="deep recurses"):
        stack_bound(image, "deep")
