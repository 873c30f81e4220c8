"""A GPS L1 C/A software receiver: I/Q samples in, epochs out."""
