"""The core and generated models on Cortex-M: what they need, and what they cost."""

import numpy as np
import pytest

from core_cost import measure
from fixguard_codegen import convert, emit_c
from fixguard_codegen.cost import measure as measure_model
from fixguard_codegen.toolchain import FIRMWARE, link
from generated import forbidden_imports
from model_cost import fitted, synthetic

SOURCES = sorted([*FIRMWARE.glob("core/*.c"), *FIRMWARE.glob("ubx/*.c")])
TARGETS = ["cortex-m0plus", "cortex-m4"]


@pytest.mark.parametrize("target", TARGETS)
def test_no_heap_floats_or_libc(target, tmp_path):
    assert forbidden_imports(SOURCES, target, tmp_path) == set()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("code", "symbol"),
    [
        ("#include <stdlib.h>\nvoid *leak(void) { return malloc(1); }", "malloc"),
        ("float product(float a, float b) { return a * b; }", "__aeabi_fmul"),
        ("double sum(double a, double b) { return a + b; }", "__aeabi_dadd"),
    ],
)
def test_the_gate_catches(target, code, symbol, tmp_path):
    (tmp_path / "bad.c").write_text(code + "\n")
    assert forbidden_imports([SOURCES[0], tmp_path / "bad.c"], target, tmp_path) >= {symbol}


def test_budget_on_cortex_m4():
    cost = measure("cortex-m4")
    assert cost.flash_bytes <= 16 * 1024
    assert cost.ram_bytes <= 12 * 1024
    assert cost.static_bytes == 0
    assert 50_000 < max(cost.instructions.values()) <= 200_000


# Mean instructions when tuned for speed, and bytes of flash when tuned for size.
MODEL_BUDGETS = {
    "Logistic regression": (24, 120),
    "Tree": (40, 690),
    "Forest, soft vote": (460, 14_900),
    "Boosting": (650, 2000),
    "MLP": (550, 1000),
    "RBF SVM": (12_000, 12_000),
}


def test_model_budgets_on_cortex_m4(tmp_path):
    rows, labels = synthetic()
    seen, unseen = np.split(rows, [15_000])
    for name, estimator in fitted(seen, labels[:15_000]):
        model, (instructions, flash_bytes) = convert(estimator, seen), MODEL_BUDGETS[name]
        assert np.mean(model.predict(unseen) == estimator.predict(unseen)) >= 0.997, name
        cost = measure_model(model, "cortex-m4", "speed", unseen[:200])
        assert cost.mean_instructions <= instructions, name
        emit_c(model, tmp_path, optimize="size")
        image = link([tmp_path / "model.c"], ["model_predict"], "cortex-m4", tmp_path, "-Os")
        assert image.flash_bytes <= flash_bytes, name
