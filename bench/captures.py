"""The satellites that `fixguard replay` finds in the corpus's captures, against their list."""

import csv

from harness import CORPUS, fixguard, need_corpus, print_text

FORMATS = {"int8 real": "ri8", "int8 I,Q ": "ci8", "complex64": "cf32_le"}


def main() -> None:
    need_corpus()
    with (CORPUS / "iq/CAPTURES.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["sample_rate_hz"]]
    errors_hz, missed_dbhz, unlisted = [], [], 0
    for row in rows:
        [result] = fixguard(
            f"replay --json --format {FORMATS[row['format'][:9]]} --rate {row['sample_rate_hz']}"
            f" --if {row['if_hz']}",
            CORPUS / "iq" / row["file"],
        ).json
        found = {one["prn"]: one["doppler_hz"] for one in result["satellites"]}
        for item in row["prn:doppler_hz:code_start_sample:cn0_dbhz"].split():
            prn, doppler_hz, _, cn0_dbhz = item.split(":")
            if int(prn) in found:
                errors_hz.append(abs(found.pop(int(prn)) - float(doppler_hz)))
            else:
                missed_dbhz.append(float(cn0_dbhz))
        unlisted += len(found)
    print_text(
        f"The {len(rows)} captures of the corpus's `iq/CAPTURES.tsv`, with no spectral sense given,"
        f" yield {len(errors_hz)} of their {len(errors_hz) + len(missed_dbhz)} listed satellites"
        f" and {unlisted} unlisted ones. Dopplers are within {max(errors_hz):.0f} Hz of the list's."
        + (f" The strongest one missed has {max(missed_dbhz)} dB-Hz." if missed_dbhz else "")
    )


if __name__ == "__main__":
    main()
