"""A model's arithmetic in doubles, written by m2cgen: a reference to hold the integer C against."""

from pathlib import Path
from typing import Any

import numpy as np

from fixguard.blocks import Block, Dense, Kernel, Trees
from fixguard.blocks.trees import Tree
from fixguard.errors import FixguardError, require
from fixguard.files import write_atomically
from fixguard.model import Input, Model
from fixguard_codegen.c_source import check_name


def _raw(item: Input, position: float) -> float:
    if item.knots:
        return float(np.interp(position, np.linspace(-(2**15), 2**15, len(item.knots)), item.knots))
    return position * 2.0**-item.shift + item.centre


class Expressions:
    """m2cgen's syntax tree for each of a model's values, with no rounding and no saturation."""

    def __init__(self, model: Model) -> None:
        self._ast = require("m2cgen.ast", "train", "The m2cgen back end")
        self._inputs = model.inputs
        self._values = [
            self._line([2.0**item.shift * (item.low < item.high)], [self._centred(index)], 0.0)
            for index, item in enumerate(model.inputs)
        ]
        for block in model.blocks:
            self._values += self._block(block)
        unit = model.unit or 1.0
        self.score = self._line([unit], self._values[-1:], model.offset * unit)

    def _apply(self, name: str, left: Any, right: Any) -> Any:
        operands = (self._ast.NumVal(v) if np.isscalar(v) else v for v in (left, right))
        return self._ast.BinNumExpr(*operands, getattr(self._ast.BinNumOpType, name))

    def _centred(self, index: int) -> Any:
        return self._apply("SUB", self._ast.FeatureRef(index), self._inputs[index].centre)

    def _sum(self, terms: list[Any]) -> Any:
        """In halves, because m2cgen recurses once for each level."""
        half = len(terms) // 2
        return (
            self._apply("ADD", self._sum(terms[:half]), self._sum(terms[half:]))
            if half
            else terms[0]
        )

    def _line(self, weights: Any, values: list[Any], bias: float) -> Any:
        terms = [self._apply("MUL", v, float(w)) for w, v in zip(weights, values, strict=True)]
        line = self._sum([*terms, self._ast.NumVal(bias)] if bias else terms)
        line.to_reuse = True
        return line

    def _tree(self, tree: Tree, reads: list[int]) -> Any:
        ast = self._ast
        if isinstance(tree, int):
            return ast.NumVal(tree)
        index, threshold = reads[tree[0]], tree[1]
        limit = ast.NumVal(_raw(self._inputs[index], threshold + 0.5))
        test = ast.CompExpr(ast.FeatureRef(index), limit, ast.CompOpType.LT)
        return ast.IfExpr(test, self._tree(tree[2], reads), self._tree(tree[3], reads))

    def _kernel(self, block: Kernel, read: list[Any]) -> Any:
        entry = max(1, int((block.table > block.table[0] / 3).sum()) - 1)
        rate = np.log(max(block.table[entry], 1) / block.table[0]) / (entry << block.spacing)
        heights = []
        for point in block.points.tolist():
            gaps = [self._apply("SUB", value, at) for value, at in zip(read, point, strict=True)]
            distance = self._sum([self._apply("MUL", gap, gap) for gap in gaps])
            heights.append(self._ast.ExpExpr(self._apply("MUL", distance, rate)))
        return self._line(block.weights * (block.table[0] / 2**block.shift), heights, 0.0)

    def _block(self, block: Block) -> list[Any]:
        read = [self._values[number] for number in block.reads]
        if isinstance(block, Dense) and block.low < 0:
            rows = block.weights if block.weights.ndim == 2 else block.weights[:, None]
            return [
                self._line(
                    row / 2**block.shift, read if block.weights.ndim == 2 else [read[j]], bias
                )
                for j, (row, bias) in enumerate(zip(rows, block.bias.tolist(), strict=True))
            ]
        if isinstance(block, Trees) and block.reads.max() < len(self._inputs):
            return [self._sum([self._tree(tree, block.reads.tolist()) for tree in block.trees])]
        if isinstance(block, Kernel):
            return [self._kernel(block, read)]
        raise FixguardError(
            "the m2cgen back end takes linear models and SVMs whose inputs need no knots,"
            " and trees, forests and boosting"
        )


def emit_float_reference(model: Model, folder: Path | str, name: str = "model") -> Path:
    """Writes `name`_reference.c, whose `double name_reference(double *raw)` is the score in the
    estimator's own terms."""
    check_name(name)
    if model.fallback:
        raise FixguardError("the m2cgen back end takes one model, not a combination")
    score = Expressions(model).score
    interpreters = require("m2cgen.interpreters", "train", "The m2cgen back end")
    code = interpreters.CInterpreter(function_name=f"{name}_reference").interpret(score)
    path = Path(folder, f"{name}_reference.c")
    write_atomically(path, code.encode())
    return path
