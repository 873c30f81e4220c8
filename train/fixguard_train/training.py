"""From data to one model file: a search for each level of evidence, within one budget."""

import hashlib
from collections import defaultdict
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from fixguard.errors import FixguardError
from fixguard.model import Model, combine
from fixguard_train.budget import Budget, Cost
from fixguard_train.dataset import Dataset, Take, from_takes
from fixguard_train.levels import LEVELS
from fixguard_train.search import Plan, Rates, Search, nothing_fits, search
from fixguard_train.splits import split


class TooLittleData(FixguardError):
    """No level of evidence can be validated."""


@dataclass(frozen=True)
class Training:
    model: Model
    cost: Cost | None
    budget: Budget
    searches: list[Search]  # The richest level first.

    def name(self, found: Search, candidate: str) -> str:
        return f"{found.data.level}:{candidate}" if len(self.searches) > 1 else candidate

    @property
    def selected(self) -> str:
        return " + ".join(self.name(s, s.selected.name) for s in self.searches) or "shipped"

    def to_json(self) -> dict[str, Any]:
        """Where the model is not one search's choice, it is a candidate too, and the last."""
        candidates = [
            _candidate(self.name(found, f.name), f.fits_budget, f.cost, f.rates)
            for found in self.searches
            for f in found.finalists
        ]
        if len(self.searches) != 1:
            rates = self.searches[0].selected.rates if self.searches else Rates(0, 0, 0, 0)
            candidates.append(_candidate(self.selected, True, self.cost, rates))
        return {
            "selected": self.selected,
            "level": self.searches[0].data.level if self.searches else None,
            "candidates": candidates,
            "budget": asdict(self.budget) | {"power_w": self.budget.assumed_w},
            "searches": [
                _summary(found) | {"data": asdict(found.data.audit), "discarded": found.discarded}
                for found in self.searches
            ],
        }


def _rates(rates: Rates) -> dict[str, Any]:
    return {"p_detect": rates.p_detect, "p_false_alarm": rates.p_false_alarm}


def _candidate(name: str, fits: bool, cost: Cost | None, rates: Rates) -> dict[str, Any]:
    costs = asdict(cost) if cost else dict.fromkeys(field.name for field in fields(Cost))
    return {"name": name, "fits_budget": fits, **costs, **_rates(rates)}


def digest(data: Dataset) -> str:
    """Of the values that were learnt from, so it is the same however the files were saved."""
    return hashlib.sha256(data.x.tobytes() + data.kind.tobytes()).hexdigest()


def _summary(found: Search) -> dict[str, Any]:
    return {
        "estimator": found.selected.name,
        "level": found.data.level,
        "recordings": found.data.audit.recordings,
        "data_sha256": digest(found.data),
        "split_by": found.split.by,
        "false_alarm_budget": str(found.false_alarms),
        "validated": asdict(found.selected.rates) | _rates(found.selected.rates),
        "confirmed": asdict(found.confirmed) | _rates(found.confirmed),
    } | ({"threshold_raised_after_confirming": True} if found.raised else {})


def datasets(takes: list[Take], levels: list[str]) -> list[Dataset]:
    """With no `levels`, the richest that can be validated."""
    usable, causes = [], defaultdict(list)
    for level in (level for level in LEVELS if level in levels or not levels):
        data = from_takes(takes, level)
        try:
            if not len(data.x):
                raise FixguardError("no recording has the features")
            split(data.source, data.t_s, data.kind * data.attack, data.harmless, 0)
        except FixguardError as error:
            causes[str(error)].append(f"{level} level")
            continue
        usable.append(data)
        if not levels:
            return usable
    if causes:
        raise TooLittleData("; ".join(f"{cause} ({', '.join(at)})" for cause, at in causes.items()))
    return usable


def _share_out(everything: list[Dataset], plan: Plan, budget: Budget) -> list[Search]:
    """The poorest level first, and what flash it leaves goes to the richer."""
    searches: list[Search] = []
    flash_bytes = budget.flash_bytes
    for left, data in zip(range(len(everything), 0, -1), everything[::-1], strict=True):
        share = replace(budget, flash_bytes=(flash_bytes and flash_bytes // left) or flash_bytes)
        searches.insert(0, search(data, replace(plan, budget=share)))
        flash_bytes = flash_bytes and flash_bytes - searches[0].selected.flash_bytes
    return searches


def fit(everything: list[Dataset], plan: Plan) -> Training:
    budget = plan.budget
    for _ in range(3):
        searches = _share_out(everything, plan, budget)
        members = [
            replace(s.selected.model, provenance=_summary(s) | {"seed": plan.seed})
            for s in searches
        ]
        model = combine(members)
        cost = searches[0].selected.cost if len(members) == 1 else plan.budget.cost(model)
        training = Training(model, cost, plan.budget, searches)
        if (load := plan.budget.load(cost)) <= 1:
            return training
        budget = budget.scaled(0.95 / load)  # Choosing among members costs a little too.
    raise nothing_fits(plan.budget, {training.selected: cost})


def adopt(model: Model, budget: Budget) -> Training:
    """A model that was not searched for, held to the budget all the same."""
    training = Training(model, budget.cost(model), budget, [])
    if budget.load(training.cost) > 1:
        raise nothing_fits(budget, {training.selected: training.cost})
    return training
