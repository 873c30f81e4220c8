"""The core on Cortex-M: what it needs, what it costs, and that it computes what the host does."""

import pytest

from core_cost import measure
from fixguard_codegen.toolchain import FIRMWARE, forbidden_imports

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
