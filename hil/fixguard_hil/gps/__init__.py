"""GPS L1 C/A as IS-GPS-200 defines it, for both the simulator and the replay receiver."""
