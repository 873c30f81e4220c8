"""Builds the guard's image, and holds it to its budget."""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from fixguard.errors import FixguardError, require
from fixguard.files import write_atomically
from fixguard.model import Model
from fixguard.model_file import checksum
from fixguard_codegen.bounds import Timing, stack_bound
from fixguard_codegen.firmware.boards import BOARDS, Board
from fixguard_codegen.firmware.library import PARTS, write_sources
from fixguard_codegen.firmware.timing import FUNCTIONS, time_guard
from fixguard_codegen.toolchain import (
    COMPILER,
    FIRMWARE,
    WARNINGS,
    Image,
    read_image,
    run_compiler,
)

BOARD_FILES = FIRMWARE / "boards"
BUDGET = {"flash_bytes": 48 << 10, "ram_bytes": 32 << 10, "epoch_instructions": 250_000}
# With the FPU off, an interrupt stacks eight words and perhaps one to align them.
FLAGS = (*WARNINGS, "-Os", "-g", "-mgeneral-regs-only", "-ffunction-sections", "-fdata-sections")
EXCEPTION_FRAME_BYTES = 36
# What runs for every byte or signal is built for speed: time is nearer its budget than flash.
FASTER = {
    **dict.fromkeys(
        ("fg_ubx", "fg_ranges", "fg_peaks", "fg_peers", "fg_sky", "fg_monitor"), ("-O2",)
    ),
    **dict.fromkeys(("fg_frame", "fg_math", "fg_mavlink"), ("-O2", "-funroll-loops")),
}
# Interrupts do not nest, but a hard fault can break into one, and a failing clock into that.
STACK_LEVELS = (
    ("fg_on_tick", "fg_on_receiver", "fg_on_autopilot", "fg_on_mavlink"),
    ("fg_on_crash",),
    ("fg_on_clock_failure",),
)
CRYSTALS_MHZ = range(4, 27)
MAVLINK_BAUDS = range(9600, 921_601)


@dataclass(frozen=True)
class Settings:
    board: str = "stm32f405"
    action: str = "warn"
    crystal_mhz: int = 8  # Zero for none.
    mavlink_baud: int = 921_600
    optimize: str = "size"  # The model's C.

    def __post_init__(self) -> None:
        if self.board not in BOARDS or self.action not in ("warn", "deny-gnss"):
            raise FixguardError(f"there is no guard for {self.board!r} with {self.action!r}")
        if self.crystal_mhz and self.crystal_mhz not in CRYSTALS_MHZ:
            raise FixguardError(f"the chip takes a crystal of 4 to 26 MHz, not {self.crystal_mhz}")
        if self.mavlink_baud not in MAVLINK_BAUDS:
            raise FixguardError(f"MAVLink runs at 9600 to 921600 baud, not {self.mavlink_baud}")


@dataclass(frozen=True)
class Cost:
    flash_bytes: int
    ram_bytes: int  # With the stack.
    stack_bytes: int  # A bound, from the code.
    epoch_instructions: int  # The dearest epoch measured, plus the model's bound.
    byte_instructions: int  # In the interrupts, less the board's own part.

    @property
    def over_budget(self) -> list[str]:
        return [name for name, limit in BUDGET.items() if getattr(self, name) > limit]


def compile_guard(model: Model, settings: Settings, scratch: Path) -> list[Path]:
    """The objects of all but the board. They serve any settings of the same processor and model."""
    sources = write_sources(model, scratch, settings.optimize, (*PARTS, "guard"))
    target = BOARDS[settings.board].target

    def compile_one(source: Path) -> Path:
        faster = FASTER.get(source.stem, ())
        run_compiler(target, [*FLAGS, *faster, "-c", source, "-o", source.with_suffix(".o")])
        return source.with_suffix(".o")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, sources))


def _link(objects: list[Path], board: Board, arguments: list[str | Path], elf: Path) -> None:
    script = BOARD_FILES / board.linker_script
    layout = ["-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", f"-T{script}"]
    words = [*FLAGS, f"-I{objects[0].parent}", *arguments, *objects, *layout, "-o", elf]
    run_compiler(board.target, [str(word) for word in words])


def link_guard(objects: list[Path], settings: Settings, elf: Path) -> None:
    board = BOARDS[settings.board]
    defines = [
        f"-DFG_CRYSTAL_MHZ={settings.crystal_mhz}U",
        f"-DFG_MAVLINK_BAUD={settings.mavlink_baud}U",
        f"-DFG_DENY_GNSS={int(settings.action == 'deny-gnss')}",
    ]
    _link(objects, board, [*defines, *(BOARD_FILES / name for name in board.sources)], elf)


def _measure(image: Image, objects: list[Path], board: Board, scratch: Path) -> Cost:
    stack_bytes = stack_bound(image, "fg_on_reset") + sum(
        EXCEPTION_FRAME_BYTES + max(stack_bound(image, name) for name in level)
        for level in STACK_LEVELS
    )
    keep = [f"-Wl,--undefined={name},--entry={name}" for name in FUNCTIONS]
    _link(objects, board, [*keep, BOARD_FILES / "stopwatch.c"], scratch / "timed.elf")
    epoch_instructions, byte_instructions = time_guard(read_image(scratch / "timed.elf"))
    # The epochs may take a short way through the model, or lack one of its inputs.
    model = Timing(image, objects[0].with_name("fg_model.c"))
    epoch_instructions += sum(map(model.instructions, ("fg_model_inputs", "fg_model_score")))
    return Cost(
        image.flash_bytes,
        image.static_ram_bytes + stack_bytes,
        stack_bytes,
        epoch_instructions,
        byte_instructions,
    )


def describe(model: Model, settings: Settings, cost: Cost) -> dict[str, object]:
    return {
        "version": version("fixguard"),
        "model_sha256": checksum(model),
        **asdict(settings),
        **asdict(cost),
        "budget": BUDGET,
        "fits_budget": not cost.over_budget,
    }


def build_guard(model: Model, settings: Settings, folder: Path) -> Cost:
    """Writes fixguard.elf, .bin, .hex and .json, unless the image is over its budget."""
    for module in ("elftools", "unicorn", "scipy"):
        require(module, "firmware", "Measuring the image")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        elf = scratch / "fixguard.elf"
        objects = compile_guard(model, settings, scratch)
        link_guard(objects, settings, elf)
        cost = _measure(read_image(elf), objects, BOARDS[settings.board], scratch)
        if cost.over_budget:
            return cost
        for suffix, kind in [(".bin", "binary"), (".hex", "ihex")]:
            objcopy = COMPILER.replace("gcc", "objcopy")
            subprocess.run([objcopy, "-O", kind, elf, elf.with_suffix(suffix)], check=True)
        elf.with_suffix(".json").write_text(json.dumps(describe(model, settings, cost), indent=1))
        for suffix in (".elf", ".bin", ".hex", ".json"):
            made = elf.with_suffix(suffix)
            write_atomically(folder / made.name, made.read_bytes())
    return cost
