"""Calls functions of a cross-compiled image in Unicorn, counting instructions and stack."""

from dataclasses import dataclass
from typing import Any

from fixguard.errors import require
from fixguard_codegen.toolchain import FLASH_ADDRESS, RAM_ADDRESS, Image

FLASH_BYTES = 1 << 26  # More than any MCU has, so that an oversized model is still measured.
MEMORY_BYTES = 1 << 20
STACK_BYTES = 1 << 15
STACK_TOP = RAM_ADDRESS + MEMORY_BYTES - 64
RETURN_ADDRESS = FLASH_ADDRESS + FLASH_BYTES - 16
PAINT = b"\xa5"


@dataclass(frozen=True)
class Call:
    result: int  # As a signed 32-bit value.
    instructions: int
    stack_bytes: int


class Emulator:
    def __init__(self, image: Image, counting: bool = True) -> None:
        unicorn = require("unicorn", "train", "Measuring generated code")
        self._arm = unicorn.arm_const
        self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self._cpu.ctl_set_cpu_model(self._arm.UC_CPU_ARM_CORTEX_M7)
        self._cpu.mem_map(FLASH_ADDRESS, FLASH_BYTES)
        self._cpu.mem_map(RAM_ADDRESS, MEMORY_BYTES)
        for address, content in image.segments.items():
            self._cpu.mem_write(address, content)
        if counting:
            # Whole blocks, because the per-instruction hook skips the failed ones of an IT block.
            self._cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._count)
        self._painted_bytes = STACK_BYTES if counting else 0
        self._symbols = image.symbols
        self._blocks: dict[tuple[int, int], int] = {}
        self._instructions = 0
        self._free = RAM_ADDRESS + (image.static_ram_bytes + 64) // 8 * 8

    def _count(self, cpu: Any, address: int, size: int, _: None) -> None:
        count = self._blocks.get((address, size))
        if count is None:
            code = cpu.mem_read(address, size)
            count = at = 0
            while at < size:
                at += 4 if code[at + 1] >= 0xE8 else 2  # The top bits mark a 32-bit instruction.
                count += 1
            self._blocks[address, size] = count
        self._instructions += count

    def allocate(self, size: int) -> int:
        address = self._free
        self._free += (size + 7) // 8 * 8
        return address

    def write(self, address: int, content: bytes) -> None:
        self._cpu.mem_write(address, content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def call(self, function: str, *arguments: int) -> Call:
        """At most four arguments, each of one word. Unless `counting`, both counts are zero."""
        arm, cpu = self._arm, self._cpu
        for index, argument in enumerate(arguments):
            cpu.reg_write(arm.UC_ARM_REG_R0 + index, argument & 0xFFFF_FFFF)
        cpu.reg_write(arm.UC_ARM_REG_SP, STACK_TOP)
        cpu.reg_write(arm.UC_ARM_REG_LR, RETURN_ADDRESS | 1)
        cpu.mem_write(STACK_TOP - self._painted_bytes, PAINT * self._painted_bytes)
        self._instructions = 0
        cpu.emu_start(self._symbols[function] | 1, RETURN_ADDRESS)
        stack = self.read(STACK_TOP - self._painted_bytes, self._painted_bytes).lstrip(PAINT)
        result = (cpu.reg_read(arm.UC_ARM_REG_R0) + 2**31) % 2**32 - 2**31
        return Call(result, self._instructions, len(stack))
