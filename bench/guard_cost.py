"""The guard's images against their budget, and how long it delays what it relays."""

import re
import tempfile

from fixguard_codegen.firmware.boards import BOARDS
from harness import fixguard, print_table, print_text, pytest

BAUD = 230_400


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        builds = [
            fixguard(f"firmware build --json --board {board} --out", folder, statuses=(0, 1)).json[
                0
            ]
            for board in BOARDS
        ]
    budget = builds[0]["budget"]
    costs = {build["board"].upper(): build for build in builds} | {"Budget": budget}
    print_table(
        ["Board", "Flash (B)", "RAM (B)", "Worst epoch, instructions"],
        [
            (
                name,
                *(f"{cost[key]:,}" for key in ("flash_bytes", "ram_bytes", "epoch_instructions")),
            )
            for name, cost in costs.items()
        ],
    )
    delays = re.findall(r"worst delay: ([\d.]+) byte times", pytest("test_guard.py", "is_delayed"))
    late = max(map(float, delays))
    print_text(
        f"Of that RAM, up to {max(build['stack_bytes'] for build in builds):,} B are stack. The"
        f" interrupts take up to {max(build['byte_instructions'] for build in builds)} more"
        f" instructions for each byte, and the board's own few. No frame is relayed more than"
        f" {late:.1f} byte times late, which is {late * 10_000 / BAUD:.2f} ms at {BAUD} baud."
    )


if __name__ == "__main__":
    main()
