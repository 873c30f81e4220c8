"""`fixguard firmware build`, `flash` and `export`."""

import shlex
from argparse import Namespace

from fixguard.model_file import DEFAULT_MODEL, checksum, load_model
from fixguard_cli.output import ALARM, OK, complain, print_json, print_table, say
from fixguard_codegen.firmware.boards import CLOCK_HZ

# Loads and taken branches take two or three cycles; most else takes one.
CYCLES_PER_INSTRUCTION = 1.4
NAMES = {
    "flash_bytes": "flash, bytes",
    "ram_bytes": "RAM with the stack, bytes",
    "epoch_instructions": "worst epoch, instructions",
}


def _build(args: Namespace) -> int:
    from fixguard_codegen.firmware.image import BUDGET, Settings, build_guard, describe

    settings = Settings(args.board, args.action, args.crystal, args.mavlink_baud, args.optimize)
    model = load_model(args.model or DEFAULT_MODEL)
    cost = build_guard(model, settings, args.out)
    if args.json:
        print_json(describe(model, settings, cost))
    else:
        say(
            f"{args.board}, {args.action}, {f'{args.crystal} MHz' if args.crystal else 'no'}"
            f" crystal, model {checksum(model)[:16]}"
        )
        print_table(
            ["", "Needs (at most)", "Budget (at most)", ""],
            (
                [
                    NAMES[name],
                    f"{getattr(cost, name):,}",
                    f"{limit:,}",
                    "FAIL" if name in cost.over_budget else "pass",
                ]
                for name, limit in BUDGET.items()
            ),
        )
        epoch_ms = cost.epoch_instructions * CYCLES_PER_INSTRUCTION / CLOCK_HZ * 1000
        say(f"That epoch takes an estimated {epoch_ms:.1f} ms at {CLOCK_HZ // 10**6} MHz.")
    if cost.over_budget:
        complain("the image is over its budget, so nothing was written; use a smaller model")
        return ALARM
    if not args.json:
        say(f"Wrote {args.out / 'fixguard.elf'}, .bin and .hex")
    return OK


def _flash(args: Namespace) -> int:
    from fixguard_codegen.firmware.flash import flash, plan

    planned = plan(args.built, args.tool, args.probe)
    for command in planned.commands:
        say(shlex.join(command))
    if not args.dry_run:
        flash(planned)
        say(f"Flashed and verified {len(planned.image):,} bytes. Cycle the board's power.")
    return OK


def _export(args: Namespace) -> int:
    from fixguard_codegen.firmware.library import export_library

    # A budget that a model was trained to holds only for the tuning that was measured.
    optimize = args.optimize or ("speed" if args.model else "size")
    export_library(load_model(args.model or DEFAULT_MODEL), args.out, optimize)
    say(f"Wrote the library to {args.out}; its README.md says how to add it to a project.")
    return OK


def run(args: Namespace) -> int:
    return {"build": _build, "flash": _flash, "export": _export}[args.step](args)
