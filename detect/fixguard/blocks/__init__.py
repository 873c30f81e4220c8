"""The integer building blocks of every model.

A model's values are numbered: first its inputs, then the outputs of each block in turn. A block
names the earlier values that it reads.
"""

from fixguard.blocks.arithmetic import Curve, Dense, Squares
from fixguard.blocks.base import Block
from fixguard.blocks.distances import Kernel, Neighbours
from fixguard.blocks.trees import Trees

KINDS: dict[str, type[Block]] = {
    kind.__name__.lower(): kind for kind in (Dense, Curve, Squares, Trees, Kernel, Neighbours)
}

__all__ = ["KINDS", "Block", "Curve", "Dense", "Kernel", "Neighbours", "Squares", "Trees"]
