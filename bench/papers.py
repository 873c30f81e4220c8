"""`fixguard reproduce`: the two papers' models, fitted on one recording of the corpus."""

from fixguard.manifest import load_manifest
from harness import MANIFEST, fixguard, need_corpus, print_table, print_text

RECORDING = "rec05"


def main() -> None:
    need_corpus()
    print_table(
        [
            "Model",
            "Published accuracy",
            "Shuffled",
            "Shuffled, 3 dB more gain",
            "Other recordings, balanced",
        ],
        (
            (
                model["name"][0].upper() + model["name"][1:],
                f"{model['published_accuracy']:.1%}",
                f"{model['shuffled']['accuracy']:.1%}",
                f"{model['more_gain']['accuracy']:.1%}",
                f"{model['leak_free']['balanced_accuracy']:.1%}",
            )
            for paper in ("classifiers", "ensembles")
            for result in fixguard(f"reproduce {paper} --json --only {RECORDING}", MANIFEST).json
            for model in result["models"]
        ),
    )
    [row] = [row for row in load_manifest(MANIFEST) if row.path.name == RECORDING]
    [alone] = fixguard(f"reproduce classifiers --json --onset {row.clean_until_s}", row.path).json
    scores = [model["leak_free"]["accuracy"] for model in alone["models"]]
    print_text(
        f"Split by time within that one recording, whose gain never changes, the first"
        f" {len(scores)} score {min(scores):.0%} to {max(scores):.0%}."
    )


if __name__ == "__main__":
    main()
