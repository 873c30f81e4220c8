"""Finds the best model within a budget. Every figure is of the quantised model on unseen rows."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.model import Model
from fixguard.parallel import Workers
from fixguard_codegen import convert
from fixguard_codegen.cost import least_flash_bytes
from fixguard_train.budget import HOST, Budget, Cost
from fixguard_train.candidates import CANDIDATES, Candidate, one_thread
from fixguard_train.dataset import Dataset, Mask, Rows
from fixguard_train.levels import LEVELS
from fixguard_train.progress import Progress, unseen
from fixguard_train.splits import CONFIRM, Split, split
from fixguard_train.thresholds import FalseAlarms, Scores, alarm_levels, threshold

# Rows to fit on, and how many of the best that fit go on, in each round of screening.
ROUNDS = ((3_000, 8), (24_000, 3))
SCREENING_ROWS = 12_000
MAX_OF_A_FAMILY = 3
# Large models are slow to fit and to compile, so one goes if a tenth of its size does as well.
SMALL_BYTES, BLOAT = 2048, 10
MIN_FIT_ROWS = 10
# For a budget per hour the line is drawn where false alarms are rare, not midway between classes.
HARMLESS_WEIGHT = 100
MIN_ATTACK_WEIGHT = 100  # Of all attack rows together, in harmless rows.
# No difference in the share detected is worth flash if it is less than this.
TRIFLE = 0.002
# A recording's budget is one alarm in a hundred hours; a table's, about the second paper's best.
DEFAULT_FALSE_ALARMS = {True: FalseAlarms(0.01, True), False: FalseAlarms(0.004, False)}


@dataclass(frozen=True)
class Plan:
    budget: Budget = field(default_factory=Budget)
    false_alarms: FalseAlarms | None = None
    candidates: tuple[Candidate, ...] = CANDIDATES
    seed: int = 0
    pool: Workers = field(default_factory=Workers)
    progress: Progress = unseen


@dataclass(frozen=True)
class Rates:
    attack_rows: int
    detected: int
    harmless_rows: int
    false_alarms: int

    @property
    def p_detect(self) -> float | None:
        return self.detected / self.attack_rows if self.attack_rows else None

    @property
    def p_false_alarm(self) -> float | None:
        return self.false_alarms / self.harmless_rows if self.harmless_rows else None


def rates(data: Dataset, flagged: Mask, rows: Mask) -> Rates:
    attack, harmless = data.attack & rows, data.harmless & rows
    counts = (attack, attack & flagged, harmless, harmless & flagged)
    return Rates(*(int(count.sum()) for count in counts))


@dataclass(frozen=True)
class Finalist:
    name: str
    model: Model
    columns: list[int]
    cost: Cost | None
    fits_budget: bool
    scores: Scores  # Over the threshold, each from the fold that left its row out.
    rates: Rates

    @property
    def flash_bytes(self) -> int:
        return self.cost.flash_bytes if self.cost else least_flash_bytes(self.model)


@dataclass(frozen=True)
class Search:
    data: Dataset
    split: Split
    false_alarms: FalseAlarms
    finalists: list[Finalist]
    discarded: dict[str, str]  # Why, by name.
    selected: Finalist
    scores: Scores  # The selected one's, the untouched rows included.
    confirmed: Rates
    raised: bool = False  # The threshold, after the untouched data had raised a false alarm.


@dataclass(frozen=True)
class _Job:
    """All that a worker needs for one fit."""

    candidate: Candidate
    x: NDArray[np.float32]
    attack: Mask
    weight: Scores
    x_scored: NDArray[np.float32]


@dataclass(frozen=True)
class _Trial:
    model: Model
    columns: list[int]
    scores: Scores  # In the estimator's own unit, which all folds share.


def unit_scores(model: Model, x: NDArray[np.float32]) -> Scores:
    return model.scores(x).astype(np.float64) * (model.unit or 1.0)


def _moved(model: Model, level: float) -> Model:
    return model.with_threshold(min(math.ceil(level / (model.unit or 1.0)), 2**31 - 1))


@one_thread()
def _trial(job: _Job, level: str | None, names: tuple[str, ...], seed: int) -> _Trial | str:
    """The integer model and its scores, or why there is none."""
    if min(job.attack.sum(), (~job.attack).sum()) < 2 or len(job.x) < MIN_FIT_ROWS:
        return "a fold has too few rows of one class"
    senses = [use.sense for use in LEVELS[level].values()] if level else None
    estimator, columns = job.candidate.fit(job.x, job.attack, job.weight, seed, senses)
    used = [names[at] for at in columns]
    x = job.x[:, columns]
    try:
        if level:
            optional = {name for name in used if LEVELS[level][name].optional}
            model = convert(estimator, x, features=used, optional=optional, min_agreement=0)
        else:
            model = convert(estimator, x, names=used, min_agreement=0)
    except FixguardError as error:
        return str(error)
    return _Trial(model, columns, unit_scores(model, job.x_scored[:, columns]))


def detection(scores: Scores, attack: Mask, weight: Scores, shares: list[float]) -> float:
    """The weighted share of attack rows found, averaged over these shares of false alarms."""
    if attack.all() or not attack.any():
        return 0.0
    levels = np.quantile(scores[~attack], 1 - np.array(shares).clip(max=1), method="higher")
    return float(np.average((scores[attack, None] > levels).mean(axis=1), weights=weight[attack]))


def screening_shares(false_alarms: FalseAlarms) -> list[float]:
    """A sample is too small to show the budget itself, but shows what lies near it."""
    rate = 0.001 if false_alarms.per_hour else false_alarms.rate
    return [rate / 3, rate, rate * 3]


def nothing_fits(budget: Budget, costs: dict[str, Cost | None]) -> FixguardError:
    name = min(costs, key=lambda name: budget.load(costs[name]))
    cost = costs[name]
    assert cost  # With a limit, nothing goes unmeasured.
    return FixguardError(
        f"no model fits the budget on {budget.target}: the closest, {name},"
        f" needs {budget.excess(cost)}"
    )


class _Searcher:
    def __init__(self, data: Dataset, plan: Plan) -> None:
        self.data, self.plan, self.budget = data, plan, plan.budget
        self.false_alarms = plan.false_alarms or DEFAULT_FALSE_ALARMS[data.level is not None]
        if self.false_alarms.per_hour and not data.timed:
            raise FixguardError(
                "false alarms per hour need a column of seconds (T_S, RX or TOW);"
                " without one, give a share of the rows, such as 0.5%"
            )
        self.attack = data.attack
        self.split = split(data.source, data.t_s, data.kind * self.attack, data.harmless, plan.seed)
        self.open = self.split.fold != CONFIRM
        self.discarded: dict[str, str] = {}
        # With little data, so light an attack would leave the fit to its regularisation.
        harmless_rows = int((data.harmless & self.open).sum())
        self._harmless_weight = min(max(harmless_rows / MIN_ATTACK_WEIGHT, 1), HARMLESS_WEIGHT)
        # Every sample is the head of one order, in which weightier rows tend to come earlier.
        draws = np.random.default_rng(plan.seed).exponential(size=len(data.x))
        known = np.flatnonzero(data.weight > 0)
        self._order = known[np.argsort(draws[known] / data.weight[known])]

    def sample(self, rows: Mask, limit: int) -> Rows:
        """Attacks get a third of it, or what harmless rows leave."""
        order = self._order[rows[self._order]]
        attack, harmless = order[self.attack[order]], order[~self.attack[order]]
        attack = attack[: max(limit // 3, limit - len(harmless))]
        return np.sort(np.concatenate([attack, harmless[: limit - len(attack)]]))

    def job(self, candidate: Candidate, fit_on: Mask, limit: float, scored: Rows | Mask) -> _Job:
        rows = self.sample(fit_on, int(min(limit, candidate.max_rows)))
        attack, weight = self.attack[rows], self.data.weight[rows]
        if attack.any():
            balance = (~attack).sum() / weight[attack].sum()
            weight[attack] *= balance / (self._harmless_weight if self.false_alarms.per_hour else 1)
        return _Job(candidate, self.data.x[rows], attack, weight, self.data.x[scored])

    def trials(
        self,
        title: str,
        candidates: list[Candidate],
        parts: list[tuple[Mask, Rows | Mask]],
        limit: float,
    ) -> dict[Candidate, list[_Trial]]:
        """Each candidate on each pair of rows to fit on and rows to score."""
        jobs = (self.job(c, fit_on, limit, scored) for c in candidates for fit_on, scored in parts)
        run = partial(_trial, level=self.data.level, names=self.data.names, seed=self.plan.seed)
        results = []
        count = len(candidates) * len(parts)
        with self.plan.progress(title, count) as done:
            for result in self.plan.pool.map(run, jobs, count):
                results.append(result)
                done()
        found = {}
        for number, candidate in enumerate(candidates):
            own = results[number * len(parts) : (number + 1) * len(parts)]
            if failures := [result for result in own if isinstance(result, str)]:
                self.discarded[candidate.name] = failures[0]
            else:
                found[candidate] = [result for result in own if isinstance(result, _Trial)]
        if not found:
            raise FixguardError(f"no model could be fitted: {failures[0]}")
        return found

    def costs(self, trials: list[_Trial]) -> Iterator[Cost | None]:
        # The host is this machine, wherever the fitting ran.
        pool = Workers() if self.budget.target == HOST else self.plan.pool
        return pool.map(self.budget.cost, [trial.model for trial in trials])

    def screen(self, candidates: list[Candidate], limit: int, keep: int) -> list[Candidate]:
        """Fits on one half and scores on the other. Keeps the best that fit, the smallest that is
        nearly as good, the smallest of all, and the best that does not fit, for comparison."""
        halves = [self.open & (self.split.fold % 2 == half) for half in (0, 1)]
        scored = [self.sample(half, max(limit, SCREENING_ROWS) // 2) for half in halves]
        parts: list[tuple[Mask, Rows | Mask]] = [(halves[1], scored[0]), (halves[0], scored[1])]
        if self.data.level is None and self.open.sum() > SCREENING_ROWS:
            # A long table's halves are alike, as recordings are not, so one way round will do.
            parts, scored = parts[:1], scored[:1]
            limit = min(limit, int(self.open.sum()) // 4)
        trials = self.trials(f"Screening on {limit:,} rows", candidates, parts, limit)
        rows, shares = np.concatenate(scored), screening_shares(self.false_alarms)
        merit = {
            c: detection(
                np.concatenate([t.scores for t in both]),
                self.attack[rows],
                self.data.weight[rows],
                shares,
            )
            for c, both in trials.items()
        }
        size = {c: least_flash_bytes(both[0].model) for c, both in trials.items()}
        by_size = sorted(trials, key=size.__getitem__)
        costs: dict[Candidate, Cost | None] = {}

        def fits(candidate: Candidate) -> bool:
            if size[candidate] > (self.budget.flash_bytes or math.inf):
                return False
            if self.budget.limits and candidate not in costs:
                [costs[candidate]] = self.costs(trials[candidate][:1])
            return self.budget.load(costs.get(candidate)) <= 1

        def bloated(candidate: Candidate) -> bool:
            return size[candidate] > SMALL_BYTES and any(
                size[other] * BLOAT < size[candidate]
                and merit[other] >= merit[candidate] - TRIFLE
                and fits(other)
                for other in by_size
            )

        best: list[Candidate] = []
        over: list[Candidate] = []
        for candidate in filterfalse(bloated, sorted(by_size, key=lambda c: -merit[c])):
            if (
                len(best) < keep
                and Counter(c.family for c in best)[candidate.family] < MAX_OF_A_FAMILY
            ):
                (best if fits(candidate) else over).append(candidate)
        if not best:
            small = [c for c in by_size[:3] if c not in costs]
            costs.update(zip(small, self.costs([trials[c][0] for c in small]), strict=True))
            raise nothing_fits(self.budget, {c.name: cost for c, cost in costs.items()})
        kept = {*best, *over[:1]}
        for shortfall in (0.01, 0.05, 1):
            kept.add(next(c for c in by_size if merit[c] >= merit[best[0]] - shortfall and fits(c)))
        for candidate in trials.keys() - kept:
            self.discarded[candidate.name] = (
                "over the budget"
                if candidate in over
                else f"found {merit[candidate]:.1%} in screening, where the best found"
                f" {merit[best[0]]:.1%}"
            )
        return [candidate for candidate in trials if candidate in kept]

    def validate(self, candidates: list[Candidate]) -> list[Finalist]:
        data, harmless = self.data, self.open & self.data.harmless
        folds = [self.split.fold == fold for fold in np.unique(self.split.fold[self.open])]
        parts: list[tuple[Mask, Rows | Mask]] = [(self.open & ~fold, fold) for fold in folds]
        trials = self.trials(
            "Validating", candidates, [*parts, (self.open, np.arange(1))], math.inf
        )
        finals, all_scores = [], []
        for *held_out, final in trials.values():
            scores = np.full(len(data.x), np.nan)
            for fold, trial in zip(folds, held_out, strict=True):
                scores[fold] = trial.scores
            level = threshold(
                scores[harmless], data.recording[harmless], data.t_s[harmless], self.false_alarms
            )
            finals.append(_Trial(_moved(final.model, level), final.columns, final.scores))
            all_scores.append(scores - level)
        return [
            Finalist(
                candidate.name,
                final.model,
                final.columns,
                cost,
                self.budget.load(cost) <= 1,
                scores,
                rates(data, scores > 0, self.open),
            )
            for cost, candidate, final, scores in zip(
                self.costs(finals), trials, finals, all_scores, strict=True
            )
        ]

    def select(self, finalists: list[Finalist]) -> Finalist:
        """The smallest that is within one standard error of the best, taken over whole units."""
        fitting = [finalist for finalist in finalists if finalist.fits_budget]
        if not fitting:
            raise nothing_fits(self.budget, {f.name: f.cost for f in finalists})
        rows = self.open & self.attack
        _, unit = np.unique(self.split.unit[rows], return_inverse=True)
        weight = self.data.weight[rows] / self.data.weight[rows].sum()
        found = np.array([np.bincount(unit, weight * (f.scores[rows] > 0)) for f in fitting])
        best = found[found.sum(axis=1).argmax()]
        gaps = best - found
        residuals = gaps - gaps.sum(axis=1, keepdims=True) * np.bincount(unit, weight)
        errors = np.sqrt((residuals**2).sum(axis=1) * len(best) / max(len(best) - 1, 1))
        # With few units anything is within the error; a tenth fewer detections is never equal.
        equal = gaps.sum(axis=1) <= np.minimum(errors.clip(TRIFLE), best.sum() / 10)
        return min(
            (f for f, e in zip(fitting, equal, strict=True) if e), key=lambda f: f.flash_bytes
        )


def search(data: Dataset, plan: Plan) -> Search:
    searcher = _Searcher(data, plan)
    candidates = list(plan.candidates)
    for number, (limit, keep) in enumerate(ROUNDS):
        if number == 0 or searcher.open.sum() > limit:
            candidates = searcher.screen(candidates, limit, keep)
    finalists = searcher.validate(candidates)
    selected = searcher.select(finalists)
    scores, untouched = selected.scores.copy(), ~searcher.open
    if untouched.any():
        scores[untouched] = unit_scores(selected.model, data.x[untouched][:, selected.columns])
    found = Search(
        data,
        searcher.split,
        searcher.false_alarms,
        finalists,
        dict(sorted(searcher.discarded.items())),
        selected,
        scores,
        rates(data, scores > 0, untouched),
    )
    return _clear_of_false_alarms(found, plan.budget) if found.false_alarms.per_hour else found


def _clear_of_false_alarms(found: Search, budget: Budget) -> Search:
    """A model that is known to alarm on the user's own harmless data is not fit to fly."""
    data, old = found.data, found.selected
    rows, untouched = data.harmless, found.split.fold == CONFIRM
    alarmed = alarm_levels(found.scores[rows], data.recording[rows]) > 0
    level = threshold(found.scores[rows], data.recording[rows], data.t_s[rows], found.false_alarms)
    if not (alarmed[untouched[rows]].any() and level):
        return found
    model, scores = _moved(old.model, level), old.scores - level
    cost = budget.cost(model)
    new = replace(
        old, model=model, cost=cost, scores=scores, rates=rates(data, scores > 0, ~untouched)
    )
    finalists = [new if finalist is old else finalist for finalist in found.finalists]
    return replace(
        found, finalists=finalists, selected=new, scores=found.scores - level, raised=True
    )
