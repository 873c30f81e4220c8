"""The flight report: what `scan` found, as a page for people."""
