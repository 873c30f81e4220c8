"""Starting numba cheaply, for the commands that need it. A library must not do these things."""

import atexit
import gc
import sys
from typing import Any

BLAS = "scipy.linalg.cython_blas"


def start_lightly() -> None:
    """Call it before numba is imported."""
    # Numba makes a great many objects that last, which the collector would go over and over.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from numba.core.caching import Cache
    from numba.core.runtime import rtsys  # type: ignore[attr-defined]

    load: Any = Cache.load_overload

    def load_lightly(cache: Any, signature: Any, context: Any) -> Any:
        # It would first import all that it takes to compile, and scipy.linalg only to see if BLAS
        # is there. Cached code needs just the runtime, and the compiler makes itself ready.
        context.refresh = lambda: rtsys.initialize(context)
        sys.modules.setdefault(BLAS, None)  # type: ignore[arg-type]
        try:
            return load(cache, signature, context)
        finally:
            del context.refresh
            if sys.modules[BLAS] is None:
                del sys.modules[BLAS]

    Cache.load_overload = load_lightly  # type: ignore[method-assign]
