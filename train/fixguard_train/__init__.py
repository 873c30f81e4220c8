"""Labelled recordings to a quantised model, validated on recordings that it has not seen."""
