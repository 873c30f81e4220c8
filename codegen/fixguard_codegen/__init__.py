"""Fitted estimators to integer models, integer models to C, and what that C costs on an MCU."""

from fixguard_codegen.c_source import emit_c
from fixguard_codegen.conversion import Disagreement, convert

__all__ = ["Disagreement", "convert", "emit_c"]
