"""Starting a command cheaply. A library must not do these things."""

import atexit
import gc
import sys


def collect_seldom() -> None:
    """Imports make a great many objects that last, which the collector would go over and over."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def import_numba_lightly() -> None:
    """It would import all of scipy.linalg, only to see if BLAS is there."""
    probe = "scipy.linalg.cython_blas"
    if probe not in sys.modules:
        sys.modules[probe] = None  # type: ignore[assignment]
        try:
            import numba.np.arraymath  # noqa: F401
        finally:
            del sys.modules[probe]
