"""Recent history, and the one way in which every motion check compares a present with a past."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
MAX_ITEMS = 8192  # More than any sensor gives in the longest span: only a flood reaches it.


class Series(Generic[T]):
    """Items in time order, for at least `span_s`. Silence for `gap_s` starts it afresh."""

    def __init__(self, span_s: float, gap_s: float) -> None:
        self.times_s: list[float] = []
        self.items: list[T] = []
        self._span_s = span_s
        self._gap_s = gap_s

    def clear(self) -> None:
        self.times_s.clear()
        self.items.clear()

    def is_new(self, t_s: float) -> bool:
        return not self.times_s or t_s > self.times_s[-1]

    def fresh(self, t_s: float) -> bool:
        return bool(self.times_s) and t_s - self.times_s[-1] <= self._gap_s

    def add(self, t_s: float, item: T) -> None:
        times_s = self.times_s
        if not self.fresh(t_s):
            self.clear()
        elif t_s - times_s[0] > 2 * self._span_s or len(times_s) > MAX_ITEMS:
            old = max(self.before(t_s - self._span_s), len(times_s) - MAX_ITEMS // 2)
            del times_s[:old], self.items[:old]
        times_s.append(t_s)
        self.items.append(item)

    def before(self, t_s: float) -> int:
        """The index of the last item at or before `t_s`; -1 if there is none."""
        return bisect_right(self.times_s, t_s) - 1

    def sustained(
        self, hold_s: float, spans_s: Sequence[float], ratio: Callable[[T, T], float]
    ) -> float | None:
        """The worst `ratio` of a past item to the latest, over each span. None with no past.

        It counts only as far as it also holds `hold_s` earlier at either end, so one wild sample,
        now or in the past, is never a finding.
        """
        times_s, items = self.times_s, self.items
        # A tenth less, so that jitter in the stamps does not reach back one sample further.
        earlier = self.before(times_s[-1] - 0.9 * hold_s) if items else -1
        worst = None
        for span_s in spans_s if earlier >= 0 else ():
            start = bisect_right(times_s, times_s[earlier] - 0.9 * span_s) - 1
            prior = bisect_right(times_s, times_s[start] - 0.9 * hold_s) - 1
            if start < 0 or prior < 0:
                break
            value = ratio(items[start], items[-1])
            if value > 0.5:
                pairs = ((start, earlier), (prior, earlier), (prior, -1))
                value = min(value, *(ratio(items[a], items[b]) for a, b in pairs))
            if worst is None or value > worst:
                worst = value
        return worst


class Roughness:
    """How much a quantity jitters, from its second differences.

    A drift, however it is shaped, has almost none, and a jump moves it by one small step. So a
    threshold that grows with it follows the vehicle's noise, but cannot be trained by an attack.
    """

    LAG_S = 10.0

    def __init__(self, start: float, limit: float) -> None:
        self.value = start
        self._least = start / 2
        self._limit = limit
        self._rate: complex | None = None

    def add(self, change: complex, step_s: float) -> None:
        if self._rate is not None:
            bend = min(abs(change - self._rate * step_s), 4 * max(self.value, self._least))
            self.value += (min(bend, self._limit) - self.value) * min(step_s / self.LAG_S, 0.2)
        self._rate = change / step_s
