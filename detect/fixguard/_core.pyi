# The firmware's C, built by cffi. Its headers document it.
from typing import Any

ffi: Any
lib: Any
