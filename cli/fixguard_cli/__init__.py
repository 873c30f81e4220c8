"""The `fixguard` command: a thin layer over the other packages."""
