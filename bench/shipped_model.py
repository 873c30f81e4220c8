"""The shipped model: its members, its cost, and its own scores on the corpus's windows."""

from fixguard.model import Model
from fixguard.model_file import load_model
from fixguard_codegen.cost import measure
from harness import MANIFEST, fixguard, need_corpus, print_table, print_text


def describe(member: Model) -> list[str]:
    made = member.provenance
    veto = f", with a veto by `{made['veto']['estimator']}`" if "veto" in made else ""
    return [
        made["level"].capitalize(),
        f"`{made['estimator']}`{veto}",
        f"{made.get('veto', made)['recordings']:,}",
        made["false_alarm_budget"],
    ]


def main() -> None:
    need_corpus()
    model = load_model()
    cost = measure(model, "cortex-m4", "speed")
    print_text(
        f"On Cortex-M4 and tuned for speed, it takes {cost.flash_bytes:,} B of flash,"
        f" {cost.ram_bytes:,} B of RAM and at most {cost.max_instructions:,} instructions"
        " (cross-compiled; a static bound)."
    )
    print_table(
        ["Member", "Model", "Simulated recordings", "False alarms allowed before the veto"],
        map(describe, model.members),
    )
    lines = fixguard("evaluate --windows --json", MANIFEST, statuses=(0, 1)).json
    print_table(
        ["The model alone, on the corpus's group", "Windows missed", "False alarms"],
        [
            (
                line["group"],
                f"{line['missed']:,} of {line['attacked']:,}",
                f"{line['false_alarms']:,} of {line['harmless']:,}",
            )
            for line in lines
            if line["type"] == "windows" and line["harmless"]  # It never runs on the others.
        ],
    )


if __name__ == "__main__":
    main()
