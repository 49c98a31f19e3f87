"""Alternating minimization with momentum. Each block's rows stay with the block; only sums and the basis travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.kernels.alternation import FLOOR
from anchorflow.methods.factorization.losses import Loss
from anchorflow.runtime.tasks import add, compute, persist, task, tree_sum

_WINDOW = 4
_FIRST_MOMENTUM = 0.5
_MOMENTUM_GROWTH = 1.1
_MOMENTUM_CUT = 1.5
_MOST_GROWTH_RATIO = 4.0
# A loss that heads for zero never stalls in relative terms. Gains are judged against at least this share of the first.
_LEAST_LOSS_SHARE = 1e-5


@dataclass(frozen=True)
class Engine:
    """How steps are run. One block is factorized inside one task, which spares a task for each step."""

    call: Callable[..., Any]
    total: Callable[[list[Any]], Any]
    keep: Callable[[Any], Any]
    fetch: Callable[[Any], Any]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _same(value: Any) -> Any:
    return value


AS_TASKS = Engine(task, tree_sum, persist, compute)
DIRECTLY = Engine(_call, add, _same, _same)


@dataclass(frozen=True)
class Factors:
    """Blocks, rows and basis are arrays or tasks, as the engine has them."""

    engine: Engine
    blocks: list[Any]
    rows: list[Any]
    basis: Any

    def changed(self, on_rows: Callable[..., Floats], on_basis: Callable[..., Floats], *arguments: Any) -> "Factors":
        rows = [self.engine.call(on_rows, part, *arguments) for part in self.rows]
        rows, basis = self.engine.keep((rows, self.engine.call(on_basis, self.basis, *arguments)))
        return replace(self, rows=rows, basis=basis)

    def row_sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.engine.total([self.engine.call(function, part, *arguments) for part in self.rows])


def descend(factors: Factors, loss: Loss, most_steps: int, tolerance: float = 0.0) -> tuple[Factors, list[float], bool]:
    """The improved factors, the loss after each step that was kept, and whether the loss stopped falling.

    Each step starts from a basis pushed further along its last move (Ang and Gillis). A step that raises the loss
    is thrown away and taken again without the push, so the loss never rises.
    """
    losses: list[float] = []
    previous, momentum, push = factors.basis, _FIRST_MOMENTUM, 0.0
    for _ in range(most_steps):
        stepped, value = _step(factors, loss, previous, push)
        if losses and not value <= losses[-1]:
            if not push:
                # A plain step fails only by rounding.
                return factors, losses, True
            momentum, push = momentum / _MOMENTUM_CUT, 0.0
            continue
        previous, factors = factors.basis, stepped
        losses.append(value)
        momentum = push = min(momentum * _MOMENTUM_GROWTH, 1.0)
        if _has_stalled(losses, tolerance):
            return factors, losses, True
    return factors, losses, False


def _has_stalled(losses: list[float], tolerance: float) -> bool:
    if len(losses) <= _WINDOW:
        return False
    return (losses[-1 - _WINDOW] - losses[-1]) / _WINDOW <= tolerance * max(losses[-1], _LEAST_LOSS_SHARE * losses[0])


def _step(factors: Factors, loss: Loss, previous: Any, push: float) -> tuple[Factors, float]:
    engine = factors.engine
    trial = engine.call(_pushed, factors.basis, previous, push, loss.multiplicative)
    steps = [engine.call(loss.step_rows, *pair, trial) for pair in zip(factors.blocks, factors.rows, strict=True)]
    rows, sums = ([engine.call(getitem, step, place) for step in steps] for place in (0, 1))
    outcome = engine.call(loss.step_basis, engine.total(sums), trial)
    rows, basis, value = engine.keep((rows, engine.call(getitem, outcome, 0), engine.call(getitem, outcome, 1)))
    return replace(factors, rows=rows, basis=basis), engine.fetch(value)


def _pushed(basis: Floats, previous: Floats, push: float, multiplicative: bool) -> Floats:
    if multiplicative:
        growth = np.clip(basis / np.maximum(previous, FLOOR), 1 / _MOST_GROWTH_RATIO, _MOST_GROWTH_RATIO)
        pushed: Floats = np.maximum(basis * growth**push, FLOOR)
    else:
        pushed = np.maximum(basis + push * (basis - previous), 0)
    return pushed
