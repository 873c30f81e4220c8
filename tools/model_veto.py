"""A second network, which judges the windows that a member's first one has flagged.

The first can only rise with the evidence, which keeps it safe on receivers unlike any in the data,
but leaves it unable to say that cover has ended or that two harmless things have met.
"""

from dataclasses import replace

import numpy as np

from fixguard._core import lib
from fixguard.blocks import Block, Dense
from fixguard.blocks.base import INT16_MAX
from fixguard.model import Model
from fixguard_codegen import convert
from fixguard_train.candidates import choose, one_thread
from fixguard_train.dataset import Dataset, Take, from_takes
from fixguard_train.levels import DB, LEVELS, SHARE, Use
from fixguard_train.monotone import fit_monotone
from fixguard_train.search import unit_scores
from fixguard_train.thresholds import Scores, alarm_levels, episode_peaks, rare_level
from fixguard_train.training import digest
from model_scenarios import SEED

NETWORK = "mlp-24"
# What it reads besides: how many channels rise and sink, and to what level. Not the receiver's
# C/N0, whose lag and jitter are its own, and would be learnt from the simulator's.
CONTEXT = {
    "prompt_rise_db": Use(0, 5 * DB),
    "prompt_fall_db": Use(0, 5 * DB),
    "prompt_change_db": Use(-6 * DB, 12 * DB),
    "prompt_level_db": Use(30 * DB, 55 * DB),
    "faded_share": Use(0, SHARE),
    "risen_share": Use(0, SHARE),
    "code_carrier_scatter_cm": Use(0, 6000, optional=True),
}
NEAR = 3.0  # Log-odds under the first's threshold: it learns only from windows that come so near.
HARMLESS_WEIGHT = 3
LATE_WEIGHT = 0.004
SURE = 4.0  # Log-odds at which a score that cannot be gross saturates.
GROSS_MARGIN = 2.5  # Log-odds at least: one window strays further than any data set shows.
PASSED = 1  # Harmless episodes, of all that it has not seen.
DECAY, EPOCHS = 2e-4, 30  # With less decay, single harmless windows score far above the rest.


def _windows(first: Model, takes: list[Take]) -> tuple[Dataset, Scores]:
    data = from_takes(takes, first.provenance["level"], CONTEXT)
    columns = [data.names.index(item.name) for item in first.inputs]
    return data, unit_scores(first, data.x[:, columns])


def fit_veto(first: Model, takes: list[Take], urgent: bool) -> Model:
    """If `urgent`, an attack's windows at its deadline outweigh all its later ones."""
    data, scores = _windows(first, takes)
    rows = (scores > -NEAR) & (data.weight > 0)
    x, attack = data.x[rows], data.attack[rows]
    # The data set's weight falls as the root of the time since the deadline; this is spent in 5 s.
    weight = np.where(attack, data.weight[rows] ** 8 + (LATE_WEIGHT if urgent else 1), 1)
    weight[attack] *= (~attack).sum() / weight[attack].sum() / HARMLESS_WEIGHT
    estimator = choose((NETWORK,))[0].estimator(SEED, len(x))
    with one_thread():
        scaled = estimator[0].fit_transform(x.astype(np.float64))
        fit_monotone(estimator[-1], scaled, attack, weight, None, DECAY, EPOCHS)
    uses = LEVELS[first.provenance["level"]] | CONTEXT
    optional = {name for name, use in uses.items() if use.optional}
    veto = convert(estimator, x, features=data.names, optional=optional, min_agreement=0)
    provenance = {"estimator": NETWORK, "recordings": len(takes), "data_sha256": digest(data)}
    return replace(veto, provenance=provenance)


def levels(first: Model, veto: Model, unseen: list[Take]) -> tuple[int, int]:
    """The veto's scores that two windows, and that one, hardly ever pass in `unseen`."""
    data, scores = _windows(first, unseen)
    flagged = np.where(scores > 0, veto.scores(data.x), -np.inf)
    twice, once = (
        int(max(rare_level(episode_peaks(values, data.recording, data.t_s), PASSED), 0))
        for values in (alarm_levels(flagged, data.recording), flagged)
    )
    assert veto.unit
    return twice, max(once, twice + round(GROSS_MARGIN / veto.unit))


def joined(first: Model, veto: Model, threshold: int, gross: int | None) -> Model:
    """The veto's score, zero at `threshold` and gross at `gross`. A negative `first` sinks it."""
    assert veto.unit
    span = gross - threshold if gross else round(SURE / veto.unit)
    inputs = (*first.inputs, *veto.inputs)
    blocks: list[Block] = []
    count, first_input, centred = len(inputs), 0, []
    for part, level, high in ((first, 0, 0), (veto, threshold, span)):
        own = len(part.inputs)
        *hidden, last = part.blocks
        assert isinstance(last, Dense)
        last = replace(last, bias=last.bias + part.offset - level, high=high)
        for block in (*hidden, last):
            assert isinstance(block, Dense)
            reads = [r + first_input if r < own else r - own + count for r in block.reads]
            blocks.append(replace(block, reads=np.array(reads)))
        count += sum(len(block.bias) for block in part.blocks if isinstance(block, Dense))
        first_input += own
        centred.append(count - 1)
    gain = lib.FG_GROSS_SCORE // span + 1
    most = lib.FG_GROSS_SCORE - (gross is None)
    weights = np.array([[INT16_MAX, gain]])
    total = Dense(np.array(centred), weights, np.array([0]), high=most)
    provenance = first.provenance | {"veto": veto.provenance}
    return Model(inputs, (*blocks, total), unit=veto.unit / gain, provenance=provenance)
