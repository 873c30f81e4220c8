"""The daemon on the companion computer: links in, flags out."""
