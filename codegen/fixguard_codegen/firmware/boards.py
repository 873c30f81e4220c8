"""The boards that the guard runs on."""

from dataclasses import dataclass

CLOCK_HZ = 168_000_000


@dataclass(frozen=True)
class Board:
    target: str
    sources: tuple[str, ...]  # In firmware/boards.
    linker_script: str
    openocd_target: str
    pyocd_target: str


BOARDS = {
    "stm32f405": Board(
        "cortex-m4", ("stm32.c", "stm32f405.c"), "stm32.ld", "stm32f4x", "stm32f405rg"
    ),
    "stm32f722": Board(
        "cortex-m7", ("stm32.c", "stm32f722.c"), "stm32.ld", "stm32f7x", "stm32f722re"
    ),
}
