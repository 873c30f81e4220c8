"""`fixguard evaluate` on TEXBAT's observables, which may not be passed on with the corpus."""

import os
from pathlib import Path

from harness import fixguard, need, print_table

if __name__ == "__main__":
    manifest = Path(os.environ.get("FIXGUARD_TEXBAT", ""), "texbat.tsv")
    need(manifest.is_file(), "TEXBAT's observables, in the folder that FIXGUARD_TEXBAT names")
    *rows, _ = fixguard("evaluate --json", manifest, statuses=(0, 1)).json
    print_table(
        ["TEXBAT's recorded observables", "Label", "Alarm after onset (s)", "Result"],
        [
            (
                Path(row["path"]).name,
                row["label"],
                "None" if row["seconds_to_alarm"] is None else f"{row['seconds_to_alarm']:.1f}",
                f"**{row['failure']}**" if row["failure"] else "Pass",
            )
            for row in rows
        ],
    )
