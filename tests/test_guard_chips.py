"""What QEMU leaves out: clocks, a USART that is busy or overrun, and the second board.

The real images run in Unicorn, against a model of the registers. FIXGUARD_CMSIS names a folder
with ST's stm32f405xx.h and stm32f722xx.h, to which the board files' numbers are held.
"""

import re
import struct
import subprocess
from collections import defaultdict

import pytest
import unicorn
from unicorn import arm_const as arm

from conftest import ROOT, outside
from fixguard_codegen.firmware.boards import BOARDS
from fixguard_codegen.toolchain import FLASH_ADDRESS, RAM_ADDRESS, read_image
from guard_in_qemu import REPORT, Station
from guards import AUTOPILOT, MAVLINK, PVT, RECEIVER, image

RCC, FLASH_ACR, IWDG, GPIOA, GPIOB = 0x40023800, 0x40023C00, 0x40003000, 0x40020000, 0x40020400
USARTS = [0x40011000, 0x40004400, 0x40004800]
# Offsets of status, receive, transmit, divisor and control, and the enable bit.
LAYOUTS = {"stm32f405": (0, 4, 4, 8, 12, 13), "stm32f722": (0x1C, 0x24, 0x28, 0x0C, 0, 0)}
FE, ORE, RXNE, TXE = 2, 8, 32, 128
POWER_ON, PIN, WATCHDOG = 1 << 27, 1 << 26, 1 << 29
NMI, HARD_FAULT, SYSTICK, FIRST_USART = 2, 3, 15, 16 + 37
RETURN_ADDRESS = FLASH_ADDRESS + 0xFFFF0
each_board = pytest.mark.parametrize("board", BOARDS)


class Chip:
    """Each USART takes one byte, and then is busy until `drain`."""

    def __init__(self, board, crystal_mhz=8, *, crystal=True, pll=True):
        self._layout, self._ready = LAYOUTS[board], crystal << 17 | pll << 25
        self._crystal_mhz = crystal_mhz
        self._cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M7)
        cpu.mem_map(FLASH_ADDRESS, 1 << 20)
        cpu.mem_map(RAM_ADDRESS, 1 << 16)
        cpu.mem_write(RAM_ADDRESS, b"\xa7" * (1 << 16))
        for address, content in read_image(image(board, crystal_mhz=crystal_mhz)).segments.items():
            cpu.mem_write(address, content)
        for base in (0x40000000, 0xE0000000):
            cpu.mmio_map(base, 1 << 20, self._read, base, self._write, base)
        self.reset(POWER_ON)

    def reset(self, flags):
        self.registers = defaultdict(int, {RCC: 0x83, RCC + 4: 0x24003010, RCC + 0x74: flags})
        self.status, self.sent = [TXE] * 3, [bytearray() for _ in USARTS]
        self._cpu.reg_write(arm.UC_ARM_REG_SP, self._vector(0))
        self._cpu.emu_start(self._vector(1), RETURN_ADDRESS)  # Until it sleeps.

    def _vector(self, number):
        return struct.unpack("<I", self._cpu.mem_read(FLASH_ADDRESS + 4 * number, 4))[0]

    def _read(self, _, offset, size, base):
        address, value = base + offset, self.registers[base + offset]
        if address == RCC:
            return value | value << 1 & self._ready
        if address == RCC + 8:
            return value | (value & 3) << 2
        for port, usart in enumerate(USARTS):
            if address == usart + self._layout[0]:
                return self.status[port]
            if address == usart + self._layout[1]:
                self.status[port] &= TXE if self._layout[0] == 0 else ~RXNE
                return self._byte
        return value

    def _write(self, cpu, offset, size, value, base):
        address = base + offset
        self.registers[address] = value
        if address == RCC + 8 and value & 2:
            assert self.registers[FLASH_ACR] & 7 == 5, "too fast for the flash memory"
        if address == 0xE000ED0C:
            cpu.emu_stop()
        for port, usart in enumerate(USARTS):
            if address == usart + self._layout[2]:
                assert self.status[port] & TXE
                self.status[port] &= ~TXE
                self.sent[port].append(value)
            elif address == usart + 0x20:
                self.status[port] &= ~value
            elif address == usart + self._layout[3] and self._layout[0]:
                assert not self.registers[usart] & 1, "the F7 takes a divisor only while off"

    @property
    def core_hz(self):
        pll = self.registers[RCC + 4]
        source_mhz = self._crystal_mhz if pll >> 22 & 1 else 16
        pll_mhz = source_mhz / (pll & 63) * (pll >> 6 & 511) / (2 + 2 * (pll >> 16 & 3))
        return 1e6 * (pll_mhz if self.registers[RCC + 8] & 3 == 2 else 16)

    def baud(self, port):
        assert self.registers[USARTS[port] + self._layout[4]] & ~TXE == 1 << self._layout[5] | 0x2C
        prescaler = self.registers[RCC + 8] >> (13 if port == RECEIVER else 10) & 7
        bus_hz = self.core_hz / 2 ** max(prescaler - 3, 0)
        assert bus_hz <= (84e6 if port == RECEIVER else 42e6)
        return bus_hz / self.registers[USARTS[port] + self._layout[3]]

    def interrupt(self, number):
        saved = self._cpu.context_save()
        self._cpu.reg_write(arm.UC_ARM_REG_LR, RETURN_ADDRESS | 1)
        self._cpu.emu_start(self._vector(number), RETURN_ADDRESS)
        self._cpu.context_restore(saved)

    def turn(self):
        self._cpu.emu_start(self._cpu.reg_read(arm.UC_ARM_REG_PC) | 1, RETURN_ADDRESS)

    def receive(self, port, data, errors=0):
        for self._byte in data:
            self.status[port] |= RXNE | errors
            self.interrupt(FIRST_USART + port)
            assert not self.status[port] & ~TXE, "the interrupt would never end"

    def drain(self, port):
        self.status[port] |= TXE
        while self.registers[USARTS[port] + self._layout[4]] & TXE:
            self.interrupt(FIRST_USART + port)
            self.status[port] |= TXE
        sent, self.sent[port] = bytes(self.sent[port]), bytearray()
        return sent

    def report(self):
        station = Station()
        station.hear(self.drain(MAVLINK))
        self.receive(MAVLINK, REPORT)
        self.turn()
        station.hear(self.drain(MAVLINK))
        return station.numbers

    @property
    def wants_reset(self):
        return self.registers[0xE000ED0C] == 0x05FA0004


@pytest.mark.parametrize(
    ("board", "parts", "core_hz", "from_crystal"),
    [
        ("stm32f405", {}, 168e6, True),
        ("stm32f722", {"crystal_mhz": 25}, 168e6, True),
        ("stm32f405", {"crystal": False}, 168e6, False),
        ("stm32f405", {"crystal_mhz": 0}, 168e6, False),
        ("stm32f405", {"pll": False}, 16e6, True),
    ],
)
def test_it_starts_on_whatever_clock_works(board, parts, core_hz, from_crystal):
    chip = Chip(board, **parts)
    assert chip.core_hz == pytest.approx(core_hz)
    assert chip.registers[RCC + 4] >> 22 & 1 == from_crystal
    assert chip.registers[0xE000E014] + 1 == core_hz / 1000
    bauds = [chip.baud(port) for port in range(3)]
    assert bauds == pytest.approx([38_400, 38_400, 921_600], rel=0.022)


@each_board
def test_pins_and_forwarding_through_a_busy_usart(board):
    chip = Chip(board)
    assert chip.registers[GPIOA] == 2 << 4 | 2 << 6 | 2 << 18 | 2 << 20
    assert chip.registers[GPIOB] == 1 | 1 << 2 | 2 << 20 | 2 << 22
    assert [chip.registers[at] for at in (GPIOA + 32, GPIOA + 36)] == [0x7700, 0x770]
    assert chip.registers[GPIOB + 36] == 0x7700
    assert chip.registers[0xE000E104] == 7 << 5
    chip.receive(RECEIVER, PVT)
    chip.receive(AUTOPILOT, b"up")
    assert (chip.drain(AUTOPILOT), chip.drain(RECEIVER)) == (PVT, b"up")
    chip.receive(RECEIVER, b"ab", FE)
    chip.receive(AUTOPILOT, b"c", ORE)
    chip.receive(RECEIVER, bytes(4000))
    numbers = chip.report()
    assert (numbers["FG_ERRORS"], numbers["FG_OVERRUN"]) == (2, 1 + 4002 - 3736)


@each_board
def test_each_cause_of_reset_is_told_apart(board):
    chip = Chip(board)
    assert chip.report()["FG_FAULT"] == 0
    chip.interrupt(NMI)
    assert chip.wants_reset
    chip.reset(PIN)
    assert chip.report()["FG_FAULT"] == 0
    chip.interrupt(HARD_FAULT)
    chip.reset(PIN)
    assert chip.report()["FG_FAULT"] == 2
    chip.reset(POWER_ON | PIN)
    assert chip.report()["FG_FAULT"] == 0
    chip.interrupt(SYSTICK)
    assert (chip.registers[IWDG], chip.registers[IWDG + 8]) == (0xAAAA, 1000)
    chip.reset(WATCHDOG | PIN)
    assert chip.report()["FG_FAULT"] == 3


@each_board
def test_registers_are_those_of_sts_header(board, tmp_path):
    cmsis = outside("FIXGUARD_CMSIS")
    sources = [ROOT / "firmware/boards" / name for name in ("stm32.h", *BOARDS[board].sources)]
    header = (cmsis / f"{board}xx.h").read_text(errors="replace")
    for needed in re.findall(r'#include "(.*)"', header):
        (tmp_path / needed).write_text("#include <stdint.h>\n#define __IO\n#define __I\n")
    checks = []
    for name, ours in re.findall(
        r"#define ((?:RCC|IWDG|FLASH|GPIO|USART)\w*) (.*?)(?: //.*)?\n",
        "".join(source.read_text() for source in sources),
    ):
        block, _, field = name.partition("_")
        if ours.startswith("REGISTER"):
            theirs, ours = f"{block}_BASE + offsetof({block}_TypeDef, {field})", ours[8:]
        elif block in ("GPIO", "USART") and re.fullmatch(r"0x\w\wU", ours):
            theirs = f"offsetof({block}_TypeDef, {field})"
        elif block == "USART" and "_" not in field:
            theirs = f"USART_{'SR' if board == 'stm32f405' else 'ISR'}_{field}"
        else:
            theirs = name + "n" if field == "IRQ" else name if field else f"{name}_BASE"
        checks.append(
            f'_Static_assert({theirs.replace("FLASH_B", "FLASH_R_B")} == {ours}, "{name}");'
        )
    assert len(checks) > 55
    text = "\n".join(["#include <stddef.h>", f'#include "{board}xx.h"', *checks])
    command = ["cc", "-fsyntax-only", f"-I{cmsis}", f"-I{tmp_path}", "-xc", "-"]
    subprocess.run(command, input=text, text=True, check=True)
