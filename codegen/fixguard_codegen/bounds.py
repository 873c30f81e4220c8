"""Bounds on stack and time that hold for every input, read from compiled Thumb code."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from graphlib import TopologicalSorter
from pathlib import Path

from fixguard.errors import FixguardError, require
from fixguard_codegen.toolchain import Image

CONDITION = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
BRANCH = re.compile(rf"b({CONDITION})?|(cbn?z)")
CALL = re.compile(rf"bl({CONDITION})?")
LEAVE = re.compile(rf"(?:bx|pop|ldmia|ldr)({CONDITION})?")
LOOP = re.compile(
    r"( *)(?:for \(int \w+ = 0; \w+ < (\d+); \w+\+\+\) \{|(do)?.* // at most (\d+) turns)"
)
Graph = dict[int, list[int]]


@dataclass(frozen=True)
class Instruction:
    address: int
    size: int
    name: str
    operands: str
    line: int  # In the C file of interest, or 0 for other code.

    @property
    def target(self) -> int | None:
        found = re.search(r"\b([0-9a-f]+) <", self.operands)
        direct = BRANCH.fullmatch(self.name) or CALL.fullmatch(self.name)
        return int(found[1], 16) if found and direct else None

    @property
    def registers(self) -> int:
        """How many words its register list moves."""
        listed = re.findall(r"([a-z])[a-z]?(\d*)(?:-[a-z](\d+))?", self.operands.partition("{")[2])
        return sum(
            (int(last) - int(first) + 1 if last else 1) * (2 if kind == "d" else 1)
            for kind, first, last in listed
        )

    @property
    def returns(self) -> bool:
        leaving = re.match(r"lr$|(sp!, )?\{.*pc\}|pc, \[sp\]", self.operands)
        return bool(leaving and LEAVE.fullmatch(self.name))

    @property
    def computed_jump(self) -> bool:
        return not self.returns and bool(
            re.match("bx|blx|tb[bh]", self.name) or re.match(r"pc,|.*pc\}", self.operands)
        )

    @property
    def cycles(self) -> int:
        """By the Cortex-M4's timings, with no wait states and every branch taken."""
        refill = 2 if self.target is not None or self.returns else 0
        if "{" in self.operands:
            return 1 + self.registers + refill
        memory = 2 if self.name[:4] in ("ldrd", "strd") else self.name[:3] in ("ldr", "str")
        return 1 + memory + refill


class Code:
    """An image's instructions by address, and where its functions start."""

    def __init__(self, listing: str, source_name: str = "") -> None:
        self.instructions: dict[int, Instruction] = {}
        self.functions: dict[int, str] = {}
        self.frames: dict[int, int] = {}  # By function, as the compiler recorded them.
        line = frame = 0
        for text in listing.splitlines():
            if found := re.match(r" *([0-9a-f]+):\t([0-9a-f ]+)\t([a-z]\w*)\S*\s*([^;@]*)", text):
                address, size = int(found[1], 16), len(found[2].replace(" ", "")) // 2
                self.instructions[address] = Instruction(
                    address, size, found[3], found[4].strip(), line
                )
            elif found := re.match(r"([0-9a-f]+) <(.*)>:", text):
                self.functions[int(found[1], 16)], line = found[2], 0
            elif found := re.search(r"([^/]*):(\d+)( \(disc.*)?$", text):
                line = int(found[2]) if found[1] == source_name else 0
            elif found := re.search(r" (?:CIE|FDE cie=\w+ pc=([0-9a-f]+))", text):
                frame = int(found[1] or "0", 16)
            elif found := re.match(r"[0-9a-f]+ r13\+(\d+)", text):
                self.frames[frame] = max(self.frames.get(frame, 0), int(found[1]))


# Reading the guard's listing takes a tenth of a second, and each of its handlers has a stack.
_read_code = lru_cache(1)(Code)


def stack_bound(image: Image, function: str) -> int:
    """Bytes, on the deepest chain of calls. Recursion and calls through pointers are refused."""
    code = _read_code(image.listing)
    starts = sorted(code.functions)
    bodies: dict[int, list[Instruction]] = {start: [] for start in starts}

    def home(address: int) -> int:
        return starts[bisect_right(starts, address) - 1]

    for instruction in code.instructions.values():
        bodies[home(instruction.address)].append(instruction)
    open_calls: set[int] = set()

    @cache
    def depth(start: int) -> int:
        body = bodies[start]
        if start in open_calls or any(i.name.startswith("blx") for i in body):
            name = code.functions[start]
            raise FixguardError(
                f"{name} recurses or calls through a pointer: no bound on its stack"
            )
        open_calls.add(start)
        targets = [(i, i.target) for i in body if i.target is not None]
        callees = {
            home(t) for i, t in targets if home(t) != start or (t == start and i.name == "bl")
        }
        own = code.frames.get(start) or sum(map(_pushed, body))
        return own + max(map(depth, callees), default=0)

    return depth(image.symbols[function] & ~1)


def _pushed(instruction: Instruction) -> int:
    """For library routines in assembly, whose frames may be unrecorded."""
    name, operands = instruction.name, instruction.operands
    if name in ("push", "vpush") or (name == "stmdb" and operands.startswith("sp!")):
        return 4 * instruction.registers
    lowered = re.search(r"\[sp, #-(\d+)\]!", operands) or (
        name.startswith("sub") and re.match(r"sp, (?:sp, )?#(\d+)", operands)
    )
    return int(lowered[1]) if lowered else 0


def _source_loops(source: str) -> dict[int, tuple[int, int]]:
    """By line: the innermost loop's first line, and how often it can go round again."""
    loops: dict[int, tuple[int, int]] = {}
    inside: list[tuple[str, int, int]] = []
    for number, text in enumerate(source.splitlines(), 1):
        if found := LOOP.fullmatch(text):
            inside.append((found[1], number, int(found[2] or found[4]) - bool(found[3])))
        if inside:
            loops[number] = inside[-1][1:]
            if text.startswith(inside[-1][0] + "}"):
                inside.pop()
    return loops


def _components(graph: Graph) -> dict[int, int]:
    """The strongly connected component of each node."""
    sparse = require("scipy.sparse", "train", "Bounding generated code")
    index = {node: place for place, node in enumerate(graph)}
    pairs = [(index[a], index[b]) for a, ends in graph.items() for b in ends]
    rows, columns = ([pair[side] for pair in pairs] for side in (0, 1))
    matrix = sparse.csr_matrix(([1] * len(pairs), (rows, columns)), (len(graph),) * 2)
    labels = sparse.csgraph.connected_components(matrix, connection="strong")[1]
    return dict(zip(graph, labels.tolist(), strict=True))


class Timing:
    """Longest paths through generated code. Every loop in `source` states its own bound."""

    def __init__(self, image: Image, source: Path) -> None:
        self._code, self._symbols = Code(image.listing, source.name), image.symbols
        self._loops = _source_loops(source.read_text())

    def instructions(self, function: str) -> int:
        return self._longest_call(self._symbols[function] & ~1, lambda _: 1)

    def cycles(self, function: str) -> int:
        return self._longest_call(self._symbols[function] & ~1, lambda each: each.cycles)

    def _callee(self, instruction: Instruction) -> int | None:
        # Thumb-1 also uses bl as a long jump within a function.
        called = CALL.fullmatch(instruction.name) and instruction.target in self._code.functions
        return instruction.target if called else None

    def _next(self, instruction: Instruction) -> list[int]:
        if instruction.computed_jump:
            raise FixguardError(f"cannot follow {instruction.name} {instruction.operands}")
        onward, target = [instruction.address + instruction.size], instruction.target
        if self._callee(instruction) or not (instruction.returns or target):
            return onward
        always = instruction.name in ("b", "bl", "bx", "pop", "ldmia", "ldr")
        return [*([target] if target else []), *([] if always else onward)]

    def _longest_call(self, start: int, price: Callable[[Instruction], int]) -> int:
        @cache
        def longest(entry: int) -> int:
            graph: Graph = {}
            waiting = [entry]
            while waiting:
                if (address := waiting.pop()) not in graph:
                    graph[address] = self._next(self._code.instructions[address])
                    waiting += graph[address]
            costs = {}
            for address in graph:
                instruction = self._code.instructions[address]
                callee = self._callee(instruction)
                costs[address] = price(instruction) + (longest(callee) if callee else 0)
            return max(self._paths(graph, graph, costs, entry).values())

        return longest(start)

    def _paths(
        self, whole: Graph, graph: Graph, costs: dict[int, int], entry: int
    ) -> dict[int, int]:
        """The most that can have been spent on finishing each node, starting from `entry`."""
        component = _components(graph)
        members: Graph = {}
        earlier: dict[int, set[int]] = {label: set() for label in component.values()}
        feeding: Graph = {label: [] for label in earlier}
        doors: dict[int, set[int]] = {component[entry]: {entry}}
        for node, ends in graph.items():
            members.setdefault(component[node], []).append(node)
            for end in ends:
                if component[end] != component[node]:
                    earlier[component[end]].add(component[node])
                    feeding[component[end]].append(node)
                    doors.setdefault(component[end], set()).add(end)
        spent: dict[int, int] = {}
        for label in TopologicalSorter(earlier).static_order():
            before, nodes = max((spent[node] for node in feeding[label]), default=0), members[label]
            if len(nodes) == 1:
                spent[nodes[0]] = before + costs[nodes[0]]
            else:
                inside = self._loop(whole, graph, costs, {*nodes}, doors[label])
                spent |= {node: before + cost for node, cost in inside.items()}
        return spent

    def _loop(
        self, whole: Graph, graph: Graph, costs: dict[int, int], nodes: set[int], doors: set[int]
    ) -> dict[int, int]:
        head = min(doors)
        body = {
            node: [end for end in graph[node] if end in nodes and end != head] for node in nodes
        }
        once = self._paths(whole, body, costs, head)
        component = _components(body)
        inner = {
            component[node]
            for node in nodes
            for end in body[node]
            if component[end] == component[node]
        }
        # Its own branches that leave it or start it anew tell which loops of the source it is.
        deciding = [
            node
            for node in nodes
            if component[node] not in inner
            and len(whole[node]) + self._code.instructions[node].returns > 1
            and len(body[node]) < 2
        ]
        turns = self._turns(deciding) or self._turns(nodes)
        if not turns:
            raise FixguardError("the compiled code has a loop whose bound is unknown")
        again = turns - 1 + (len(doors) > 1)
        turn = max(once[node] for node in nodes if head in graph[node])
        return {node: again * turn + cost for node, cost in once.items()}

    def _turns(self, branches: Iterable[int]) -> int:
        """Loops of the source that the compiler has merged into one multiply."""
        lines = [self._code.instructions[address].line for address in branches]
        loops = {self._loops[line] for line in lines if line in self._loops}
        return math.prod(again + 1 for _, again in loops) if loops else 0
