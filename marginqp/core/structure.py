"""Duals that a formulation can state in numbers, to reach the fast solvers without being compiled."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from marginqp.core.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class StatedDual:
    """maximise sum_i gain_i(a_i) - |sum_i a_i y_i x_i|^2 / 2 over lower <= a <= upper, with y.a = 0.

    The equality goes with the intercept. Each bound is a number, or one number for each row.

    Parameters
    ----------
    scale
        The declaration's objective is `scale` times this one.
    declares_dual
        The declaration is written in alpha, so its objective is read at the dual point.
    class_total
        If given, the multipliers of each class add up to it, as in the nu-SVM. Needs the intercept.
    """

    upper: Any
    lower: Any = 0.0
    scale: float = 1.0
    declares_dual: bool = False
    class_total: float | None = None

    _PER_ROW: ClassVar[tuple[str, ...]] = ("upper", "lower")

    def for_rows(self, n: int) -> Self:
        """The same statement with one checked value for each row."""
        fields = {}
        for name in self._PER_ROW:
            value = np.asarray(getattr(self, name), dtype=float)
            if value.shape not in ((), (n,)) or np.isnan(value).any():
                raise InputError(f"The stated dual's `{name}` must be a number, or one for each of {n} rows.")
            fields[name] = value if value.ndim else np.ndarray(n, float, value.tobytes(), strides=(0,))
        if (fields["lower"] > 0).any() or (fields["upper"] < 0).any():
            raise InputError("The stated dual's box must contain 0: lower <= 0 <= upper.")
        return replace(self, **fields)  # type: ignore[arg-type]

    @property
    def hard(self) -> bool:
        """Whether this is the hard margin, which has no solution unless the data is separable."""
        return False

    @property
    def hinge(self) -> bool:
        """Whether the loss is a hinge, which turns into the hard margin as the box grows."""
        return False

    def reported(self, value: float) -> float:
        """The declaration's objective, given this one's."""
        return self.scale * value


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxDual(StatedDual):
    """A box-constrained QP: gain_i(a) = linear_i a - ridge_i a^2 / 2."""

    linear: Any = 1.0
    ridge: Any = 0.0

    _PER_ROW = ("upper", "lower", "linear", "ridge")

    def for_rows(self, n: int) -> Self:
        stated = super().for_rows(n)
        if (stated.ridge < 0).any():
            raise InputError("The stated dual's `ridge` must not be negative, or the problem is not convex.")
        return stated

    @property
    def hinge(self) -> bool:
        return not (self.ridge.any() or self.lower.any() or self.class_total)

    @property
    def hard(self) -> bool:
        return bool(
            self.upper[0] == math.inf
            and self.class_total is None
            and np.all((self.upper == math.inf) & (self.lower == 0) & (self.ridge == 0) & (self.linear > 0))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class WidestMargin(BoxDual):
    """The hard margin at any scale of (w, b), with the geometric margin 1 / |w| as its objective."""

    upper: Any = math.inf

    def reported(self, value: float) -> float:
        return 1 / math.sqrt(2 * value) if value > 0 else math.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class EntropyDual(StatedDual):
    """The dual of the logistic loss: gain_i(a) = upper_i H(a / upper_i), with H the binary entropy."""
