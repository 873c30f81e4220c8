"""The small routines that generated code shares. A file gets only those that it uses."""

from typing import NamedTuple

from fixguard.blocks.distances import SHARE_BITS


class Helper(NamedTuple):
    portable: str
    dsp: str = ""  # For cores with Arm's 16-bit SIMD instructions, if it differs.
    needs: tuple[str, ...] = ()


def _halves(name: str, total: str, term: str, instruction: str, gaps: bool) -> dict[str, Helper]:
    """Adds a term for each of two, or four, pairs of 16-bit values."""
    two = f"static INLINE {total} {name}_two({total} sum, two_t a, two_t b)"
    four = f"static INLINE {total} {name}_four({total} sum, four_t a, four_t b)"
    difference = '    __asm__("ssub16 %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));\n' if gaps else ""
    operands = f'"r"(a), "r"({"a" if gaps else "b"})'
    portable = f"{two} {{\n    return sum + {term.format(0)} + {term.format(1)};\n}}"
    dsp = f'{two} {{\n{difference}    __asm__("{instruction}" : "+r"(sum) : {operands});\n'
    return {
        f"{name}_two": Helper(portable, dsp + "    return sum;\n}", ("two_t", "INLINE")),
        f"{name}_four": Helper(
            f"{four} {{\n    return {name}_two({name}_two(sum, a, b), a + 2, b + 2);\n}}",
            f"{four} {{\n    sum = {name}_two(sum, (two_t)a, (two_t)b);\n"
            f"    return {name}_two(sum, (two_t)(a >> 32), (two_t)(b >> 32));\n}}",
            (f"{name}_two", "four_t"),
        ),
    }


def _load(name: str, word: str) -> dict[str, Helper]:
    signature = f"static INLINE {name}_t load_{name}(const int16_t *at)"
    return {
        f"{name}_t": Helper(f"typedef const int16_t *{name}_t;", f"typedef {word} {name}_t;"),
        f"load_{name}": Helper(
            f"{signature} {{ return at; }}",
            f"{signature} {{\n"
            f"    typedef {word} __attribute__((may_alias, aligned(4))) words_t;\n"
            "    return *(const words_t *)(const void *)at;\n}",
            (f"{name}_t", "INLINE"),
        ),
    }


def _clamp(bits: int) -> Helper:
    kind = f"int{bits}_t"
    return Helper(f"""\
static inline {kind} clamp{bits}({kind} value, int32_t low, int32_t high) {{
    value = value < low ? low : value;
    return value > high ? high : value;
}}""")


GAP = "(int32_t)(a[{0}] - b[{0}]) * (a[{0}] - b[{0}])"
HELPERS = {
    "ALIGNED": Helper("#define ALIGNED", "#define ALIGNED __attribute__((aligned(4)))"),
    "INLINE": Helper(
        "#define INLINE inline", "#define INLINE inline __attribute__((always_inline))"
    ),
    "OPAQUE": Helper(
        "#define OPAQUE(pointer) (void)(pointer)",
        "// Keeps constants in their table, from which one instruction loads four.\n"
        '#define OPAQUE(pointer) __asm__("" : "+r"(pointer))',
    ),
    **_load("two", "uint32_t"),
    **_load("four", "uint64_t"),
    **_halves("dot", "int32_t", "(int32_t)a[{0}] * b[{0}]", "smlad %0, %1, %2, %0", False),
    **_halves("gap", "int32_t", GAP, "smlad %0, %1, %2, %0", True),
    **_halves("long_gap", "int64_t", GAP, "smlald %Q0, %R0, %1, %2", True),
    "clamp32": _clamp(32),
    "clamp64": _clamp(64),
    "square_root": Helper("""\
// Rounded down, of a value below 2^54.
static uint32_t square_root(uint64_t value) {
    uint64_t root = 0, bit = UINT64_C(1) << 52;
    for (int i = 0; i < 27; i++) {
        if (value >= root + bit) {
            value -= root + bit;
            root += 2 * bit;
        }
        root >>= 1;
        bit >>= 2;
    }
    return (uint32_t)root;
}"""),
    "share_of": Helper(f"""\
// part * 2^{SHARE_BITS} / whole, rounded down, for part <= whole < 2^31. Nothing of nothing is all.
static uint32_t share_of(uint32_t part, uint32_t whole) {{
    uint32_t share = 0;
    for (int i = 0; i < {SHARE_BITS + 1}; i++) {{
        const uint32_t fits = part >= whole;
        share = 2 * share + fits;
        part = 2 * (part - fits * whole);
    }}
    return whole ? share : UINT32_C(1) << {SHARE_BITS};
}}"""),
}


def helper_source(used: set[str]) -> str:
    for name in reversed(HELPERS):
        if name in used:
            used = used | {*HELPERS[name].needs}
    chosen = [helper for name, helper in HELPERS.items() if name in used]
    parts = [helper.portable for helper in chosen if not helper.dsp]
    if twins := [helper for helper in chosen if helper.dsp]:
        lines = [
            "#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)",
            *(helper.dsp for helper in twins),
            "#else",
            *(helper.portable for helper in twins),
            "#endif",
        ]
        parts.insert(0, "\n".join(lines))
    return "".join(f"{part}\n\n" for part in parts)
