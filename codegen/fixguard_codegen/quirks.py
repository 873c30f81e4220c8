"""Two places where scikit-learn's answer is not the textbook's, often enough to matter."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from fixguard.blocks.base import Floats
from fixguard_codegen.graph import Lookup, Nearest, View

MAX_TIE_STATES = 4000  # Enough for 20 members. Larger bags tie less often.


def libsvm_probability(log_odds: Floats) -> Floats:
    """libsvm finds even two classes' probabilities by iteration, and stops up to 0.005 short."""
    wanted = np.array([expit(-log_odds), expit(log_odds)]).clip(1e-7, 1 - 1e-7)
    slopes = wanted[::-1] * [[1], [-1]]
    found = np.full_like(wanted, 0.5)
    for _ in range(100):
        miss = (slopes * found).sum(axis=0)
        going = np.abs(slopes * miss - miss**2).max(axis=0) >= 0.0025
        for side in (0, 1):
            miss = (slopes * found).sum(axis=0)
            found[side] += going * (miss**2 - slopes[side] * miss) / slopes[side] ** 2
            found /= found.sum(axis=0)
    second: Floats = found[1]
    return second


def tie_break(probabilities: Sequence[View]) -> View:
    """What to add to the margin of a bag of KNNs so that ties fall as scikit-learn's do.

    It adds up each class's fifths, say, in floating point, and rounding then decides the one row in
    a hundred that is tied. A small automaton over the members' votes knows the outcome.
    """
    nodes = [view.signals[0][0] if len(view.signals) == 1 else None for view in probabilities]
    if not all(isinstance(node, Nearest) and not node.weighted for node in nodes):
        return View.constant(0.0)
    assert isinstance(nodes[0], Nearest)
    count, members = nodes[0].count, len(nodes)
    # Forwards: each class's sum so far, while a tie is still possible; -1 once it is not.
    states, moves = [(0.0, 0.0)], []
    for _ in nodes:
        places: dict[tuple[float, float], int] = {}
        after = [
            (first + (count - votes) / count, second + votes / count)
            for first, second in states
            for votes in range(count + 1)
        ]
        open_ = [max(sums) < members / 2 + 1e-9 for sums in after]
        moves.append(
            [
                places.setdefault(s, len(places)) if o else -1
                for s, o in zip(after, open_, strict=True)
            ]
        )
        states = [*places]
        if len(states) > MAX_TIE_STATES:
            return View.constant(0.0)
    # Backwards: states with the same future become one.
    merged = np.array([*(second / members > first / members for first, second in states), 0])
    if not merged.any():
        return View.constant(0.0)
    tables = []
    for move in reversed(moves):
        rows = merged[np.array([*move, *[-1] * (count + 1)])].reshape(-1, count + 1)
        table, merged = np.unique(rows, axis=0, return_inverse=True)
        merged = merged.ravel()
        tables.append(table.ravel())
    state = View.constant(merged[0])
    for probability, table in zip(probabilities, reversed(tables), strict=True):
        state = View.of(Lookup(View.joined([state, probability]).mixed([count + 1, count]), table))
    return state.scaled(0.5 / count / members)
