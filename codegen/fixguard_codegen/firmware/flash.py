"""Flashes a built image with dfu-util, OpenOCD or pyOCD, and reads it back."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard_codegen.firmware.boards import BOARDS, Board
from fixguard_codegen.toolchain import FLASH_ADDRESS

TOOLS = ("openocd", "pyocd", "dfu-util")
ST_BOOTLOADER = "0483:df11"
# The tools run in a folder that holds these, so that no path passes through their own languages.
IMAGE, READ_BACK = "fixguard.bin", "read_back.bin"


@dataclass(frozen=True)
class Plan:
    board: str
    image: bytes
    commands: list[list[str]]


def _commands(tool: str, board: Board, size: int, probe: str) -> list[list[str]]:
    at = f"{FLASH_ADDRESS:#010x}"
    if tool == "openocd":
        files = ["-f", f"interface/{probe}.cfg", "-f", f"target/{board.openocd_target}.cfg"]
        steps = f"program {IMAGE} {at} verify; dump_image {READ_BACK} {at} {size}; reset run; exit"
        return [[tool, *files, "-c", steps]]
    if tool == "pyocd":
        target = ["--no-wait", "--target", board.pyocd_target]
        return [
            [tool, "load", *target, "--base-address", at, IMAGE],
            [tool, "commander", *target, "--command", f"savemem {at} {size} {READ_BACK}"],
        ]
    device = [tool, "--device", ST_BOOTLOADER, "--alt", "0", "--dfuse-address"]
    return [[*device, at, "--download", IMAGE], [*device, f"{at}:{size}", "--upload", READ_BACK]]


def plan(built: Path, tool: str | None = None, probe: str = "stlink") -> Plan:
    """`built` is the folder that the build wrote, or a file in it. The default tool is the first
    that is installed."""
    folder = built.parent if built.is_file() else built
    if not re.fullmatch(r"[\w-]+(/[\w-]+)?", probe):
        raise FixguardError(f"{probe!r} is not the name of one of OpenOCD's interfaces")
    try:
        record = json.loads((folder / "fixguard.json").read_bytes())
        name, size = record["board"], record["flash_bytes"]
        board = BOARDS[name]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise FixguardError(f"{folder} holds no image from `fixguard firmware build`") from None
    image = (folder / IMAGE).read_bytes()
    if len(image) != size:
        raise FixguardError(f"{folder / IMAGE} has {len(image)} bytes, but was built with {size}")
    tool = tool or next(filter(shutil.which, TOOLS), TOOLS[0])
    return Plan(name, image, _commands(tool, board, size, probe))


def flash(plan: Plan) -> None:
    """The tool's own output goes to standard error."""
    tool = plan.commands[0][0]
    if not shutil.which(tool):
        raise FixguardError(f"{tool} is not installed; --tool takes {', '.join(TOOLS)}")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, IMAGE).write_bytes(plan.image)
        for command in plan.commands:
            if subprocess.run(command, cwd=scratch, stdout=sys.stderr, check=False).returncode:
                raise FixguardError(f"{tool} failed: is the board connected and powered?")
        read_back = Path(scratch, READ_BACK)
        if not read_back.exists() or read_back.read_bytes() != plan.image:
            raise FixguardError("the board's flash does not read back as the image: do not fly it")
