"""A u-blox receiver's side of the serial line, for any receiver that yields `Epochs`."""
