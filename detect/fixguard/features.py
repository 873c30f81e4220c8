"""The core's features by name. `firmware/core/fg_features.h` defines them."""

from fixguard._core import ffi, lib

ABSENT: int = lib.FG_ABSENT
FEATURE_COUNT: int = lib.FG_FEATURE_COUNT
FEATURE_IDS: dict[str, int] = {
    name.removeprefix("FG_FEATURE_").lower(): number
    for name, number in ffi.typeof("fg_feature_t").relements.items()
    if number < FEATURE_COUNT
}
