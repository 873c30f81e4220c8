"""Fitted estimators to integer models, integer models to C, and what that C costs on an MCU."""

from fixguard_codegen.c_source import emit_c
from fixguard_codegen.conversion import Disagreement, convert
from fixguard_codegen.float_reference import emit_float_reference
from fixguard_codegen.tflite_export import export_tflite

__all__ = ["Disagreement", "convert", "emit_c", "emit_float_reference", "export_tflite"]
