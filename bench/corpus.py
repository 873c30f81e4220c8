"""Where the benchmarks look for the test recordings."""

import os
from pathlib import Path

CORPUS = Path(os.environ.get("FIXGUARD_CORPUS") or Path(__file__).parents[2] / "shared" / "corpus")
