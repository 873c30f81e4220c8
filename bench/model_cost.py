"""Our generated C beside the peers' on an emulated Cortex-M4F.

Each gets inputs in its own format and gives only the label. Flash is what that call pulls in.
"""

import contextlib
import copy
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fixguard.features import ABSENT, FEATURE_IDS
from fixguard.manifest import load_manifest
from fixguard.model import Model
from fixguard.scan import scan
from fixguard.tflite import LiteRt
from fixguard_codegen import convert, emit_c, export_tflite
from fixguard_codegen.cost import measure
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import OPTIMIZATIONS, Image, link, link_with
from fixguard_hil.campaign import simulate_campaign
from harness import need, print_table, print_text

TARGET = "cortex-m4"
SVM_ROWS = 1000
EMULATED_ROWS = 1000
EMULATED_INSTRUCTIONS = 10_000_000
EMLEARN_SCALE = 2048  # It takes int16 inputs, and leaves scaling them and its thresholds to us.
CORRELATOR_FEATURES = slice(FEATURE_IDS["early_share"], FEATURE_IDS["prompt_excess_db"] + 1)
MAX_WRONG_SHARE = 0.02
HEADINGS = ["Model", "Instructions", "Bound", "Best peer", "Flash (B)", "Best peer", "Agreement"]
Rows = NDArray[Any]


class Build(NamedTuple):
    """C that defines `int predict(x)`, and the rows as it takes them."""

    source: str
    rows: Rows
    include: Path | None = None
    edited: bool = False


class Figures(NamedTuple):
    instructions: float  # The mean.
    flash_bytes: int


def estimators(count: int) -> dict[str, Any]:
    return {
        "Logistic regression": LogisticRegression(),
        "Tree": DecisionTreeClassifier(max_depth=8),
        "Forest, soft vote": RandomForestClassifier(20, max_depth=8),
        "Boosting": GradientBoostingClassifier(n_estimators=50),
        "MLP": MLPClassifier((16, 8), max_iter=100),
        "RBF SVM": SVC(gamma=1 / count),
    }


def fitted(rows: Rows, labels: Rows) -> Iterator[tuple[str, Any]]:
    for name, estimator in estimators(rows.shape[1]).items():
        used = slice(SVM_ROWS if isinstance(estimator, SVC) else None)
        with warnings.catch_warnings(action="ignore"):
            estimator.set_params(random_state=0).fit(rows[used], labels[used])
        yield name, estimator


def synthetic() -> tuple[Rows, Rows]:
    rows, labels = make_classification(
        20000, 13, n_informative=8, n_redundant=3, flip_y=0.03, random_state=0
    )
    return scale(rows), labels


def own_features() -> tuple[Rows, Rows]:
    """The core's correlator features on simulated recordings, standardised for the peers' sake."""
    windows: list[Rows] = []
    labels: list[bool] = []
    with tempfile.TemporaryDirectory() as folder:
        for row in load_manifest(simulate_campaign(Path(folder), 100, 5)):

            def keep(t_s: float, values: Rows, onset_s: float | None = row.clean_until_s) -> None:
                if ABSENT not in values[CORRELATOR_FEATURES]:
                    windows.append(values[CORRELATOR_FEATURES].copy())
                    labels.append(onset_s is not None and t_s > onset_s)

            scan(row.path, None, on_features=keep)
    return scale(np.array(windows, np.float64)), np.array(labels)


def with_float32(source: str, rows: Rows) -> Iterator[Build]:
    """As generated, and as a user would edit it for a single-precision FPU."""
    yield Build(source, rows)
    single = re.sub(r"(\d\.\d+(e[-+]?\d+)?)", r"\1f", source).replace("double", "float")
    yield Build(re.sub(r"(exp|pow)\(", r"\1f(", single), rows.astype("f4"), edited=True)


def by_m2cgen(estimator: Any, rows: Rows) -> Iterator[Build]:
    import m2cgen

    if not isinstance(estimator, MLPClassifier | GradientBoostingClassifier):
        source = m2cgen.export_to_c(estimator).replace("\nvoid", "\nstatic void")
        votes = "double p[2]; score(x, p); return p[1] > p[0];"
        body = votes if "void score" in source else "return score(x) > 0;"
        yield from with_float32(f"{source}\nint predict(double *x) {{ {body} }}", rows)


def by_emlearn(estimator: Any, rows: Rows) -> Iterator[Build]:
    import emlearn

    include, count = Path(emlearn.includedir), rows.shape[1]
    if isinstance(estimator, MLPClassifier):
        source = emlearn.convert(estimator, method="loadable").save(name="m")
        call = f"int predict(float *x) {{ return m_predict(x, {count}); }}"
        yield Build(source + call, rows.astype("f4"), include)
    elif isinstance(estimator, DecisionTreeClassifier | RandomForestClassifier):
        scaled = copy.deepcopy(estimator)
        for member in getattr(scaled, "estimators_", [scaled]):
            member.tree_.threshold[:] = np.rint(member.tree_.threshold * EMLEARN_SCALE).clip(
                ABSENT, 32767
            )
        whole = np.floor(rows * EMLEARN_SCALE).clip(ABSENT, 32767).astype(np.int16)
        soft = isinstance(estimator, RandomForestClassifier)
        for method in ("inline", "loadable"):
            source = emlearn.convert(scaled, method=method, leaf_bits=8 * soft).save(name="m")
            votes = f"float p[2]; m_predict_proba(x, {count}, p, 2); return p[1] > p[0];"
            body = votes if soft else f"return m_predict(x, {count});"
            call = f"\nint predict(int16_t *x) {{ {body} }}"
            yield Build(source + call, whole, include)


def by_tl2cgen(estimator: Any, rows: Rows) -> Iterator[Build]:
    import tl2cgen
    import treelite

    if not isinstance(estimator, GradientBoostingClassifier):
        return
    with tempfile.TemporaryDirectory() as folder:
        tl2cgen.generate_c_code(treelite.sklearn.import_model(estimator), folder, {})
        source = "".join(Path(folder, name).read_text() for name in ("header.h", "main.c"))
    source = source.replace('#include "header.h"', "").replace("predict(", "margin(")
    call = "int predict(union Entry *x) { double sum = 0; margin(x, 1, &sum); return sum > 0; }"
    yield from with_float32(source + call, rows)


PEERS: dict[str, Callable[[Any, Rows], Iterator[Build]]] = {
    "m2cgen": by_m2cgen,
    "emlearn": by_emlearn,
    "tl2cgen": by_tl2cgen,
}


def emulate(image: Image, function: str, rows: Rows, labels: Rows) -> Figures:
    emulator = Emulator(image)
    address, counts, wrong = emulator.allocate(rows[0].nbytes), [], 0
    for row, label in zip(rows[:EMULATED_ROWS], labels, strict=False):
        emulator.write(address, row.tobytes())
        call = emulator.call(function, address)
        counts.append(call.instructions)
        wrong += call.result != label
        if sum(counts) > EMULATED_INSTRUCTIONS:
            break
    # The cost of a build that computes something else would mean nothing.
    assert wrong <= 1 + MAX_WRONG_SHARE * len(counts), f"{wrong} of {len(counts)} labels changed"
    return Figures(float(np.mean(counts)), image.flash_bytes)


def ours(model: Model, optimize: str, rows: Rows, labels: Rows, scratch: Path) -> Figures:
    emit_c(model, scratch, optimize=optimize)
    flag = OPTIMIZATIONS[optimize]
    image = link([scratch / "model.c"], ["model_predict"], TARGET, scratch, flag)
    return emulate(image, "model_predict", model.quantize(rows), labels)


def peers(estimator: Any, rows: Rows, scratch: Path) -> list[str]:
    """The least instructions and flash of any build; in brackets, if an edited one needs less."""
    figures: dict[bool, list[Figures]] = {False: [], True: []}
    for build in (build for builds in PEERS.values() for build in builds(estimator, rows)):
        (scratch / "peer.c").write_text(build.source)
        for flag in ("-O2", "-Os"):
            flags = [flag, "-w", f"-I{build.include or scratch}", scratch / "peer.c", "-lm"]
            image = link_with([*flags, "--specs=nosys.specs"], ["predict"], TARGET, scratch)
            found = emulate(image, "predict", build.rows, estimator.predict(rows))
            figures[build.edited].append(found)
    plain, best = np.min(figures[False], axis=0), np.min(figures[False] + figures[True], axis=0)
    return [f"{a:,.0f}" + f" ({b:,.0f})" * bool(b < a) for a, b in zip(plain, best, strict=True)]


def compare(name: str, estimator: Any, seen: Rows, unseen: Rows, scratch: Path) -> list[str]:
    model, labels = convert(estimator, seen), estimator.predict(unseen)
    fast, small = (ours(model, optimize, unseen, labels, scratch) for optimize in ("speed", "size"))
    peer_instructions, peer_flash = peers(estimator, unseen, scratch)
    return [
        name,
        f"{fast.instructions:,.0f}; {small.instructions:,.0f}",
        f"{measure(model, TARGET, 'speed').max_instructions:,}",
        peer_instructions,
        f"{fast.flash_bytes:,}; {small.flash_bytes:,}",
        peer_flash,
        f"{np.mean(model.predict(unseen) == labels):.2%}",
    ]


def show_other_targets(estimators: dict[str, Any], seen: Rows, unseen: Rows, scratch: Path) -> None:
    models = {name: convert(estimator, seen) for name, estimator in estimators.items()}

    def cell(model: Model, target: str) -> str:
        cost = measure(model, target, "speed", unseen)
        return f"{cost.mean_instructions:,.0f} ({cost.max_instructions:,})"

    print_table(
        ["Tuned for speed: mean (bound)", *models],
        (
            [f"`{target}`", *(cell(model, target) for model in models.values())]
            for target in ("cortex-m0plus", "cortex-m7")
        ),
    )
    sizes = []
    for name in ("Logistic regression", "MLP"):
        export_tflite(models[name], path := scratch / "model.tflite", seen)
        scores = LiteRt(np.arange(seen.shape[1]), path.read_bytes(), 0.0).run(unseen.T)
        agreement = np.mean((scores[0] > 0) == estimators[name].predict(unseen))
        sizes.append(f"{path.stat().st_size:,} B and agrees on {agreement:.2%}")
    print_text("As int8 TFLite, the logistic regression is {}; the MLP is {}.".format(*sizes))


def main(scratch: Path) -> None:
    need(all(map(find_spec, PEERS)), f"the `bench` extra: {', '.join(PEERS)}")
    print_text(f"The peers are {', '.join(f'{name} {version(name)}' for name in PEERS)}.")
    for title, problem in [
        ("Synthetic data from `make_classification`", synthetic),
        ("The core's correlator features on simulated recordings", own_features),
    ]:
        rows, labels = problem()
        seen, unseen = np.split(rows, [len(rows) * 3 // 4])
        estimators = dict(fitted(seen, labels[: len(seen)]))
        print_text(f"{title}, with {rows.shape[1]} inputs and {len(unseen):,} unseen rows:")
        print_table(
            HEADINGS, (compare(*each, seen, unseen, scratch) for each in estimators.items())
        )
        if problem is synthetic:
            show_other_targets(estimators, seen, unseen, scratch)


if __name__ == "__main__":
    # emlearn compiles in the current folder.
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        main(Path(temporary))
