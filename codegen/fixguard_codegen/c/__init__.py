"""Writes a model as self-contained C99: no heap, no floats, no recursion, no libc.

Every loop is `for (int i = 0; i < N; i++) {` or ends its first line with `// at most N turns`:
`bounds` reads the worst case from that.
"""
