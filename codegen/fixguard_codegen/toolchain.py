"""Cross-compiles C for Cortex-M with the real compiler, and reads what the result needs."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fixguard import _core
from fixguard.errors import FixguardError, require

COMPILER = "arm-none-eabi-gcc"
DISASSEMBLER = "arm-none-eabi-objdump"
FIRMWARE = Path(_core.__file__).with_name("firmware")
WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror")
TARGETS = {
    "cortex-m0plus": ("-mcpu=cortex-m0plus",),
    "cortex-m4": ("-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    "cortex-m7": ("-mcpu=cortex-m7", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"),
}
# Of an RP2040, an STM32F405 and an STM32F765.
CLOCK_HZ = {"cortex-m0plus": 125e6, "cortex-m4": 168e6, "cortex-m7": 216e6}
OPTIMIZATIONS = {"speed": "-O2", "size": "-Os"}
FLASH_ADDRESS = 0x0800_0000
RAM_ADDRESS = 0x2000_0000


def have_compiler() -> bool:
    return shutil.which(COMPILER) is not None


def _output(tool: str, arguments: Sequence[str | Path]) -> str:
    if not shutil.which(tool):
        raise FixguardError(f"{tool} is not installed (Debian: gcc-arm-none-eabi)")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise FixguardError(f"{tool} failed:\n{done.stderr.strip()}")
    return done.stdout


def run_compiler(target: str, arguments: Sequence[str | Path]) -> None:
    _output(COMPILER, ["-mthumb", *TARGETS[target], *arguments])


def compile_flags(sources: Sequence[Path], optimization: str) -> list[str | Path]:
    folders = {FIRMWARE / "core", *(source.resolve().parent for source in sources)}
    return [
        *WARNINGS,
        optimization,
        *(f"-I{folder}" for folder in sorted(folders)),
        *(source.resolve() for source in sources),
    ]


@dataclass(frozen=True)
class Image:
    """Linked code with no start-up: what the named functions pull in, library routines included."""

    segments: dict[int, bytes]  # By address.
    symbols: dict[str, int]
    flash_bytes: int
    static_ram_bytes: int
    listing: str  # The disassembly, with source lines and stack frames if it was built with -g.


def link(
    sources: Sequence[Path],
    functions: Sequence[str],
    target: str,
    scratch: Path,
    optimization: str = "-O2",
) -> Image:
    return link_with([*compile_flags(sources, optimization), "-g1"], functions, target, scratch)


def link_with(
    flags: Sequence[str | Path], functions: Sequence[str], target: str, scratch: Path
) -> Image:
    """`flags` names the sources too."""
    output = scratch / "image.elf"
    keep = [f"-Wl,--undefined={name}" for name in functions]
    layout = (
        f"-Wl,--gc-sections,-e,{functions[0]},-Ttext={FLASH_ADDRESS:#x},-Tdata={RAM_ADDRESS:#x}"
    )
    flags = ["-ffunction-sections", "-fdata-sections", *flags]
    run_compiler(
        target, [*flags, "-nostartfiles", "--specs=nano.specs", layout, *keep, "-o", output]
    )
    return read_image(output)


def read_image(path: Path) -> Image:
    elf = require("elftools.elf.elffile", "train", "Reading compiled code")
    with path.open("rb") as stream:
        file = elf.ELFFile(stream)
        loaded = [s for s in file.iter_sections() if s["sh_flags"] & 2 and s["sh_size"]]
        stored = [s for s in loaded if s["sh_type"] != "SHT_NOBITS"]
        symbols = file.get_section_by_name(".symtab").iter_symbols()
        return Image(
            {section["sh_addr"]: section.data() for section in stored},
            {symbol.name: symbol["st_value"] for symbol in symbols},
            # In whole words, as an object file and any linker script pad them.
            sum(-(-section["sh_size"] // 4) * 4 for section in stored),
            sum(section["sh_size"] for section in loaded if section["sh_flags"] & 1),
            _output(DISASSEMBLER, ["-d", "-l", "--dwarf=frames-interp", path]),
        )
