"""Runs generated C, on the host under sanitizers and on emulated targets."""

import re
import subprocess

import numpy as np
from elftools.elf.elffile import ELFFile

from conftest import SANITIZERS
from fixguard_codegen import emit_c
from fixguard_codegen.bounds import Timing, stack_bound
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import OPTIMIZATIONS, WARNINGS, compile_flags, link, run_compiler

# All that the core may take from outside: two routines of libc, and the compiler's integer helpers.
ALLOWED_IMPORTS = re.compile(
    r"memcpy|memset|__aeabi_(u?idiv(mod)?|u?ldivmod|lmul|llsl|llsr|lasr|mem(cpy|set|clr)[48]?)"
    r"|__clzsi2|__gnu_thumb1_case_\w+"
)
MAIN = """
#include <stdio.h>
#include "speed.h"
#include "size.h"
int main(void) {
    speed_input_t in;
    if (!speed_self_test() || !size_self_test()) return 1;
#if SPEED_HAS_FEATURES
    int16_t window[COLUMNS];
    while (fread(window, sizeof window, 1, stdin) == 1) {
        const int judged = speed_inputs(window, in.x);
        if (judged != size_inputs(window, in.x)) return 1;
        if (!judged) { puts("None"); continue; }
#else
    while (fread(in.x, sizeof in.x, 1, stdin) == 1) {
#endif
        const int32_t score = speed_score(in.x);
        if (score != size_score(in.x)) return 2;
        if (speed_predict(in.x) != (score > 0) || size_predict(in.x) != (score > 0)) return 3;
        printf("%ld\\n", (long)score);
    }
    return 0;
}
"""


def run_on_host(main, sources, folder, given, *flags):
    (folder / "main.c").write_text(main)
    command = ["cc", *WARNINGS, "-pedantic", *SANITIZERS, "-O0", *flags, "main.c", *sources]
    subprocess.run([*command, "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], input=given, capture_output=True, check=True).stdout


def scores_on_host(model, rows, folder):
    """Of quantised rows, or windows of features. Both tunings, and their labels, must agree."""
    for optimize in OPTIMIZATIONS:
        emit_c(model, folder, optimize, optimize)
    given, columns = rows.astype(np.int16).tobytes(), f"-DCOLUMNS={rows.shape[1]}"
    out = run_on_host(MAIN, ["speed.c", "size.c"], folder, given, columns)
    return [None if word == b"None" else int(word) for word in out.split()]


def check_on_target(model, x, folder, target, optimize):
    """The answers are Python's, and no call passes the static bounds."""
    emit_c(model, folder, optimize=optimize)
    functions, source = ["model_score", "model_predict"], folder / "model.c"
    image = link([source], functions, target, folder, OPTIMIZATIONS[optimize])
    emulator, timing = Emulator(image), Timing(image, source)
    address = emulator.allocate(x[0].nbytes)
    scores = model.quantized_scores(x)
    for function, expected in zip(functions, (scores, scores > 0), strict=True):
        calls = []
        for row in x:
            emulator.write(address, row.tobytes())
            calls.append(emulator.call(function, address))
        assert [call.result for call in calls] == expected.tolist()
        assert max(call.instructions for call in calls) <= timing.instructions(function)
        assert max(call.stack_bytes for call in calls) <= stack_bound(image, function)
    return max(call.instructions for call in calls) / timing.instructions("model_predict")


def extreme_inputs(count, columns, seed=0):
    """Corners of the int16 cube, and values of every size."""
    rng = np.random.default_rng(seed)
    anywhere = rng.integers(-(2**15), 2**15, (count, columns)) >> rng.integers(0, 6, (count, 1))
    corners = rng.choice([-(2**15), 2**15 - 1], (count, columns))
    return np.where(
        rng.random((count, columns)) < rng.random((count, 1)) ** 4 * 2, corners, anywhere
    ).astype(np.int16)


def forbidden_imports(sources, target, scratch):
    """What the sources need beyond ALLOWED_IMPORTS: heap, floating point, other libc."""
    merged = scratch / "merged.o"
    # With the FPU switched off, any floating point shows as a call.
    flags = [*compile_flags(sources, "-O2"), "-mfloat-abi=soft", "-nostdlib", "-r", "-o", merged]
    run_compiler(target, flags)
    with merged.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
        needed = {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"}
    return {name for name in needed if name and not ALLOWED_IMPORTS.fullmatch(name)}
