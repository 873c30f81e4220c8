"""The small routines that generated code shares. A file gets only those that it uses."""

from typing import NamedTuple

from fixguard.blocks.distances import SHARE_BITS


class Helper(NamedTuple):
    portable: str
    dsp: str = ""  # For cores with Arm's 16-bit SIMD instructions, if it differs.
    needs: tuple[str, ...] = ()


def _steps(name: str, total: str, term: str, assembly: str) -> dict[str, Helper]:
    """Adds a term for each of two, or four, held values and those at `b`.

    `assembly` does two of them, from the registers `a` and `b`, and may overwrite the latter.
    """
    two = f"static INLINE {total} {name}_two({total} sum, two_t a, const int16_t *b)"
    four = f"static INLINE {total} {name}_four({total} sum, four_t a, const int16_t *b)"
    low, high = assembly.format(a="%3", b="%1"), assembly.format(a="%4", b="%2")
    return {
        f"{name}_two": Helper(
            f"{two} {{\n    return sum + {term.format(0)} + {term.format(1)};\n}}",
            f"""{two} {{
    two_t pair = load_two(b);
    __asm__("{assembly.format(a="%2", b="%1")}" : "+r"(sum), "+r"(pair) : "r"(a));
    return sum;
}}""",
            ("load_two",),
        ),
        f"{name}_four": Helper(
            f"{four} {{\n    return {name}_two({name}_two(sum, a, b), a + 2, b + 2);\n}}",
            f"""{four} {{
    uint32_t low, high;
    __asm__("ldrd %1, %2, %5; {low}; {high}"
            : "+&r"(sum), "=&r"(low), "=&r"(high)
            : "r"(a.low), "r"(a.high), "m"(*(const words_t *)(const void *)b));
    return sum;
}}""",
            (f"{name}_two", "load_four"),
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
    "INLINE": Helper("""\
#ifdef __GNUC__
#define INLINE inline __attribute__((always_inline, unused))
#else
#define INLINE inline
#endif"""),
    "load_two": Helper(
        """\
typedef const int16_t *two_t;
static INLINE two_t load_two(const int16_t *at) { return at; }""",
        """\
typedef uint32_t __attribute__((may_alias)) two_t;
static INLINE two_t load_two(const int16_t *at) { return *(const two_t *)(const void *)at; }""",
        ("INLINE",),
    ),
    "load_four": Helper(
        """\
typedef const int16_t *four_t;
static INLINE four_t load_four(const int16_t *at) { return at; }""",
        """\
typedef uint64_t __attribute__((may_alias, aligned(4))) words_t;
typedef struct { uint32_t low, high; } four_t;
static INLINE four_t load_four(const int16_t *at) {
    four_t four;
    __asm__("ldrd %0, %1, %2"
            : "=r"(four.low), "=r"(four.high) : "m"(*(const words_t *)(const void *)at));
    return four;
}""",
        ("INLINE",),
    ),
    **_steps("dot", "int32_t", "(int32_t)a[{0}] * b[{0}]", "smlad %0, {a}, {b}, %0"),
    **_steps("gap", "int32_t", GAP, "ssub16 {b}, {a}, {b}; smlad %0, {b}, {b}, %0"),
    **_steps("long_gap", "int64_t", GAP, "ssub16 {b}, {a}, {b}; smlald %Q0, %R0, {b}, {b}"),
    "short_product": Helper(
        "static INLINE int64_t short_product(int32_t a, int32_t b) { return a * b; }",
        "static INLINE int64_t short_product(int32_t a, int32_t b) { return (int64_t)a * b; }",
        ("INLINE",),
    ),
    "rectify": Helper(
        """\
static INLINE int32_t rectify(int32_t value) {
    return value < 0 ? 0 : value > INT16_MAX ? INT16_MAX : value;
}""",
        """\
static INLINE int32_t rectify(int32_t value) {
    __asm__("usat %0, #15, %1" : "=r"(value) : "r"(value));
    return value;
}""",
        ("INLINE",),
    ),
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
            "#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__THUMBEL__)",
            *(helper.dsp for helper in twins),
            "#else",
            *(helper.portable for helper in twins),
            "#endif",
        ]
        parts.append("\n".join(lines))
    return "".join(f"{part}\n\n" for part in parts)
