"""How long jobs report their progress, without knowing who shows it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Takes a title and a count of jobs, and yields a function to call as each ends.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def unseen(title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)
