"""What `fixguard train` selects from the corpus under each budget of flash."""

import tempfile
from pathlib import Path

from harness import MANIFEST, fixguard, need_corpus, print_table

BUDGETS = ("8", "512", "4K", "64K")


def selection(flash: str, out: Path) -> tuple[str, str, str]:
    done = fixguard(f"train --json --flash {flash} --out", out, MANIFEST, statuses=(0, 2))
    if done.status:
        return (
            f"`{flash}`",
            "Refused",
            done.errors.partition("no model fits")[2].split(": ")[1].strip(),
        )
    [result] = done.json
    [chosen] = [one for one in result["candidates"] if one["name"] == result["selected"]]
    return f"`{flash}`", f"`{chosen['name']}`", f"{chosen['flash_bytes']:,} B"


if __name__ == "__main__":
    need_corpus()
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["`--flash`, on the corpus", "Selects", "Flash"],
            (selection(flash, Path(folder, "model.json")) for flash in BUDGETS),
        )
