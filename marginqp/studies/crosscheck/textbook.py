"""The cross-check of the textbook formulations, which `marginqp check` runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from marginqp.data.dataset import Dataset
from marginqp.data.kernels import Linear, as_kernel
from marginqp.formulations import dual, hard_margin, hinge, logistic, logistic_dual, maximin, soft_margin
from marginqp.solving.solve import solve
from marginqp.studies.crosscheck.crosscheck import crosscheck
from marginqp.studies.crosscheck.report import CrossCheck

#: With a kernel, every row is a support vector of the logistic loss, and most are of the hard margin.
_MOST_KERNEL_ROWS = 2000
#: A kernel's hard margin that takes longer than this is usually too thin to certify at all.
_HARD_MARGIN_SECONDS = 5


def check(
    data: Dataset,
    C: float = 1.0,
    kernel: Any = None,
    intercept: bool = True,
    backends: Sequence[Any] | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
) -> CrossCheck:
    """Cross-check the textbook's formulations on your data, as `marginqp check` does.

    They are `soft_margin`, `hinge` and `dual`; `hard_margin`, `maximin` and their dual; and `logistic` with
    its dual. For a list of your own, use `crosscheck`.

    Parameters
    ----------
    data
        A `Dataset` with two classes.
    C, kernel, intercept
        Given to each formulation that takes them.
    backends, tol, time_limit
        As in `crosscheck`.

    Returns
    -------
    CrossCheck
    """
    common: dict[str, Any] = {"kernel": as_kernel(kernel), "intercept": intercept}
    formulations = [family(C=C, **common) for family in (soft_margin, hinge, dual)]
    omissions = []
    hard = [hard_margin(**common), maximin(**common), dual(C=math.inf, **common)]
    if not isinstance(common["kernel"], Linear) and data.n > _MOST_KERNEL_ROWS:
        omissions.append(
            f"Left out with a kernel on over {_MOST_KERNEL_ROWS:,} rows: hard margin and logistic."
        )
    else:
        if (
            isinstance(common["kernel"], Linear)
            or solve(hard[2], data, tol=tol, time_limit=_HARD_MARGIN_SECONDS).status.certified
        ):
            formulations += hard
        else:
            omissions.append(
                "Left out: the hard margin, which in this kernel is too thin to certify in floating point."
            )
        formulations += [family(C=C, **common) for family in (logistic, logistic_dual)]
    return replace(crosscheck(formulations, data, backends, tol, time_limit), omissions=omissions)
