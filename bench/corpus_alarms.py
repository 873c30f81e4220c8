"""`fixguard evaluate` on the corpus: when each attack alarms, and the false alarms."""

from harness import MANIFEST, fixguard, need_corpus, print_table, print_text

SIMULATED, SITL = "Simulated I/Q through GNSS-SDR", "SITL, MAVLink"
JAMMERTEST = "ublox_2024-09-12T101914"
FIRST_COUNTERFEIT_S, FIRST_FALSE_FIX_S = 660, 714  # From its note in the manifest.
ALIGNED_PULL_OFF_S = 69.5  # Likewise, for rec08.
# Each attack, its data, and a part of the path of each recording.
ATTACKS = [
    ("Spoofed from the first epoch, a u-blox", "Recorded, UBX", ["gps-sdr-sim-rx"]),
    ("The same, phones", "Recorded, NMEA", ["rome-phone-nmea"]),
    ("Takeovers at +10, +1.3 and +0.4 dB", SIMULATED, ["rec02", "rec05", "rec03"]),
    ("100 m jump; sudden 5 m/s; 2 m/s in position only", SITL, ["jump100", "5_step", "posonly"]),
    ("Coherent ramps of 0.1 m/s²", SITL, ["gpsoff", "2_ramp", "px4_drift"]),
]


def main() -> None:
    need_corpus()
    *lines, summary = fixguard("evaluate --json", MANIFEST, statuses=(0, 1)).json
    attacks = [line for line in lines if line["label"] == "spoofed"]

    def times(parts: list[str], key: str = "seconds_to_alarm", zero_s: float = 0) -> str:
        found_s = [row[key] for part in parts for row in attacks if part in row["path"]]
        return ", ".join("**not seen**" if s is None else f"{s - zero_s:.1f}" for s in found_s)

    def after(part: str, zero_s: float) -> str:
        return times([part], "alarm_s", zero_s)

    print_table(
        ["Attack", "Data", "Alarm after onset (s)"],
        [
            (
                "Jammertest 2024, moving car, from the first counterfeit signal",
                "Recorded, UBX",
                after(JAMMERTEST, FIRST_COUNTERFEIT_S),
            ),
            (
                "The same, from the first false fix",
                "Recorded, UBX",
                after(JAMMERTEST, FIRST_FALSE_FIX_S),
            ),
            *((title, data, times(parts)) for title, data, parts in ATTACKS),
            (
                "Carrier-aligned takeover, from when its code moves",
                SIMULATED,
                after("rec08", ALIGNED_PULL_OFF_S),
            ),
        ],
    )
    groups = summary["clean_groups"]
    trusted = [group["trusted_share"] for group in groups]
    print_text(
        f"Of the manifest's {len(lines)} rows, {sum(line['passed'] for line in lines)}"
        f" pass. There are {summary['false_alarms']} false alarms in its"
        f" {summary['harmless_hours']:.2f} harmless hours, which bounds the rate only below"
        f" {summary['false_alarms_per_hour_upper_95']:.2f} an hour at 95% confidence. The clean"
        f" groups are `trusted` {min(trusted):.0%} to {max(trusted):.0%} of the time, with"
        f" {sum(group['suspect_episodes'] for group in groups)} episodes of `suspect`."
    )


if __name__ == "__main__":
    main()
