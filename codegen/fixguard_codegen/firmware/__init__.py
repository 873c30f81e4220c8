"""The detector on a microcontroller: as a library to link, and as a guard image to flash."""
