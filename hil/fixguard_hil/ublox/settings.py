"""A u-blox's configuration, and the CFG messages that read and change it.

The older messages are views of the same keys as CFG-VALSET's, as they are in a ZED-F9P. Keys and
messages go by u-blox's names, from pyubx2's tables.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from pyubx2 import UBX_CONFIG_DATABASE, UBX_MSGIDS

from fixguard_hil.ublox.sentences import SENTENCES

PORTS = ("I2C", "UART1", "UART2", "USB", "SPI")  # As CFG-PRT and CFG-MSG number them.
PROTOCOL_BITS = {"UBX": 0x01, "NMEA": 0x02, "RTCM3X": 0x20}
RAM, BBR, FLASH, DEFAULT = 0, 1, 2, 7
MAX_KEYS = 64
MODE_8N1 = 0x08C0
NAMES: dict[bytes, str] = UBX_MSGIDS
KEY_NAMES: dict[int, str] = {key: name for name, (key, _) in UBX_CONFIG_DATABASE.items()}
RANGES = {
    "CFG_RATE_MEAS": range(25, 1 << 16),
    "CFG_RATE_NAV": range(1, 128),
    "CFG_UART1_BAUDRATE": range(4800, 921_601),
    "CFG_UART2_BAUDRATE": range(4800, 921_601),
}
RATE_KEYS = ("CFG_RATE_MEAS", "CFG_RATE_NAV", "CFG_RATE_TIMEREF")
# CFG-NAV5: for each key, its bit in the mask and its byte.
NAV5 = {
    "CFG_NAVSPG_DYNMODEL": (0x01, 2),
    "CFG_NAVSPG_INFIL_MINELEV": (0x02, 12),
    "CFG_NAVSPG_FIXMODE": (0x04, 3),
}
# These are only kept and told again. A payload shorter than four bytes is a poll.
KEPT = {
    "CFG-GNSS": bytes([0, 32, 32, 1, 0, 8, 16, 0, 1, 0, 1, 1]),
    "CFG-SBAS": bytes([1, 3, 3, 0, 0, 0, 0, 0]),
    "CFG-ITFM": bytes(8),
    "CFG-TP5": bytes(32),
}


@dataclass(frozen=True)
class Model:
    module: str
    hardware: str
    software: str
    protocol: str
    baud: int
    lacks: frozenset[str]  # Ports and messages.
    names_port: bool = False  # In MON-COMMS.


_OLD = {"NAV-SOL", "NAV-SVINFO"}
_NEW = {"CFG-VALGET", "CFG-VALSET", "CFG-VALDEL", "MON-COMMS", "MON-RF", "NAV-SIG", "SEC-SIG"}
_PLAIN = {"RXM-RAWX", "UART2"}
MODELS = {
    "m8": Model(
        "NEO-M8N-0", "00080000", "EXT CORE 3.01 (107900)", "18.00", 9600, frozenset(_NEW | _PLAIN)
    ),
    "f9": Model("ZED-F9P", "00190000", "EXT CORE 1.00 (0fa0ae)", "27.31", 38_400, frozenset(_OLD)),
    "m10": Model(
        "MAX-M10S",
        "000A0000",
        "ROM SPG 5.10 (7b202e)",
        "34.10",
        9600,
        frozenset(_OLD | _PLAIN | {"USB"}),
    ),
}


class Refused(Exception):
    """Is answered with ACK-NAK."""


def rate_key(message: str, port: str) -> str:
    family = "UBX" if "-" in message else "NMEA_ID"
    return f"CFG_MSGOUT_{family}_{message.replace('-', '_')}_{port}"


def _size(key: int) -> int:
    return (1, 1, 2, 4, 8)[(key >> 28) - 1]


class Settings:
    """`ram` is in force. `answer` raises Refused, and then nothing has changed."""

    def __init__(self, model: Model, port: str) -> None:
        self._model, self._port = model, port
        self._stored: dict[int, dict[str, int]] = {BBR: {}, FLASH: {}}
        self._kept = dict(KEPT)
        absent = {rate_key(name, port) for name in model.lacks for port in PORTS}
        self._defaults = {
            name: 0
            for name in UBX_CONFIG_DATABASE
            if name not in absent and not any(part in name for part in model.lacks & set(PORTS))
        }
        factory = {"CFG_RATE_MEAS": 1000, "CFG_RATE_NAV": 1, "CFG_RATE_TIMEREF": 1}
        factory |= {"CFG_NAVSPG_FIXMODE": 3, "CFG_NAVSPG_INFIL_MINELEV": 5}
        factory |= {f"CFG_SIGNAL_GPS_{signal}ENA": 1 for signal in ("", "L1CA_")}
        for each in PORTS:
            factory |= {rate_key(name, each): 1 for name in SENTENCES}
            factory |= _port_settings(each, 0x23, 0x03, model.baud)
        self._defaults |= self._known(factory)
        self.restart()

    def restart(self) -> None:
        self.ram = self._defaults | self._stored[FLASH] | self._stored[BBR]

    def change(self, values: dict[str, int], layers: int = 1 << RAM) -> None:
        for name, value in values.items():
            if name not in self.ram or value not in RANGES.get(name, (value,)):
                raise Refused
        for layer, store in {RAM: self.ram, **self._stored}.items():
            if layers >> layer & 1:
                store.update(values)

    def set_port(self, number: int, inputs: int, outputs: int, baud: int) -> None:
        self.change(self._known(_port_settings(self._port_name(number), inputs, outputs, baud)))

    def answer(self, name: str, payload: bytes) -> bytes | None:
        """The payload that answers a poll, or None for a change."""
        handlers: dict[str, Callable[[bytes], bytes | None]] = {
            "CFG-VALGET": self._valget,
            "CFG-VALSET": self._valset,
            "CFG-VALDEL": self._valdel,
            "CFG-MSG": self._message,
            "CFG-PRT": self._ports,
            "CFG-RATE": self._rate,
            "CFG-NAV5": self._nav5,
            "CFG-CFG": self._store,
        }
        if name in self._model.lacks or not (name in handlers or name in KEPT):
            raise Refused
        if name in KEPT and len(payload) < 4:
            return self._kept[name]
        if name in KEPT:
            self._kept[name] = payload
            return None
        try:
            return handlers[name](payload)
        except (struct.error, KeyError) as error:
            raise Refused from error

    def _known(self, values: dict[str, int]) -> dict[str, int]:
        return {name: value for name, value in values.items() if name in self._defaults}

    def _port_name(self, number: int) -> str:
        if number >= len(PORTS) or PORTS[number] in self._model.lacks:
            raise Refused
        return PORTS[number]

    def _valget(self, payload: bytes) -> bytes:
        _, layer, skipped = struct.unpack_from("<BBH", payload)
        store = {RAM: self.ram, DEFAULT: self._defaults, **self._stored}[layer]
        keys = []
        for [key] in struct.iter_unpack("<I", payload[4:]):
            group = key >> 16 & 0xFFF
            if key & 0xFFFF == 0xFFFF:  # A whole group, or all of them.
                members = (k for k in KEY_NAMES if group in (0xFFF, k >> 16 & 0xFFF))
                keys += [member for member in members if KEY_NAMES[member] in store]
            else:
                keys.append(key)
        if len(payload) > 4 + 4 * MAX_KEYS or not keys[skipped:]:
            raise Refused
        pairs = (
            struct.pack("<I", key) + store[KEY_NAMES[key]].to_bytes(_size(key), "little")
            for key in keys[skipped : skipped + MAX_KEYS]
        )
        return b"\x01" + payload[1:4] + b"".join(pairs)

    def _valset(self, payload: bytes) -> None:
        _, layers, _ = struct.unpack_from("<BBH", payload)
        values, at = {}, 4
        while at < len(payload):
            [key] = struct.unpack_from("<I", payload, at)
            name, start, at = KEY_NAMES[key], at + 4, at + 4 + _size(key)
            values[name] = int.from_bytes(payload[start:at], "little")
        if at > len(payload) or len(values) > MAX_KEYS or not layers & 0x07:
            raise Refused
        self.change(values, layers)

    def _valdel(self, payload: bytes) -> None:
        _, layers, _ = struct.unpack_from("<BBH", payload)
        names = [KEY_NAMES[key] for [key] in struct.iter_unpack("<I", payload[4:])]
        for layer, store in self._stored.items():
            for name in names if layers >> layer & 1 else ():
                store.pop(name, None)

    def _message(self, payload: bytes) -> bytes | None:
        name, rates = NAMES[payload[:2]], payload[2:]
        if rate_key(name, self._port) not in self.ram or len(rates) not in (0, 1, 6):
            raise Refused
        if not rates:
            return payload + bytes([*(self.ram.get(rate_key(name, p), 0) for p in PORTS), 0])
        keys = (rate_key(name, port) for port in (PORTS if rates[1:] else [self._port]))
        self.change(self._known(dict(zip(keys, rates, strict=False))))
        return None

    def _ports(self, payload: bytes) -> bytes | None:
        if len(payload) <= 1:
            port = self._port_name(payload[0]) if payload else self._port
            masks = (
                sum(
                    bit * self.ram.get(f"CFG_{port}{way}PROT_{protocol}", 0)
                    for protocol, bit in PROTOCOL_BITS.items()
                )
                for way in ("IN", "OUT")
            )
            baud = self.ram.get(f"CFG_{port}_BAUDRATE", 0)
            return struct.pack("<B3xIIHH4x", PORTS.index(port), baud and MODE_8N1, baud, *masks)
        values: dict[str, int] = {}
        for number, baud, inputs, outputs in struct.iter_unpack("<B7xIHH4x", payload):
            values |= _port_settings(self._port_name(number), inputs, outputs, baud)
        self.change(self._known(values))
        return None

    def _rate(self, payload: bytes) -> bytes | None:
        if not payload:
            return struct.pack("<3H", *(self.ram[name] for name in RATE_KEYS))
        self.change(dict(zip(RATE_KEYS, struct.unpack("<HHBx", payload), strict=True)))
        return None

    def _nav5(self, payload: bytes) -> bytes | None:
        if not payload:
            answer = bytearray(b"\xff\xff" + bytes(34))
            for name, (_, at) in NAV5.items():
                answer[at] = self.ram[name]
            return bytes(answer)
        [mask] = struct.unpack("<H34x", payload)
        self.change({name: payload[at] for name, (bit, at) in NAV5.items() if mask & bit})
        return None

    def _store(self, payload: bytes) -> None:
        clear, save, load = struct.unpack_from("<3I", payload)
        for store in self._stored.values():
            if clear:
                store.clear()
            if save:
                store.update(self.ram)
        if load:
            self.restart()


def _port_settings(port: str, inputs: int, outputs: int, baud: int) -> dict[str, int]:
    return {f"CFG_{port}_BAUDRATE": baud} | {
        f"CFG_{port}{way}PROT_{protocol}": int(mask & bit != 0)
        for way, mask in (("IN", inputs), ("OUT", outputs))
        for protocol, bit in PROTOCOL_BITS.items()
    }
