"""Seeded families of data sets, each of which varies one thing that solvers find hard."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Formulation
from marginqp.formulations import CATALOGUE, dual, hard_margin, hinge, soft_margin
from marginqp.studies import generators
from marginqp.studies.generators import Labelled, overlapping


def _changed(points: Labelled, scale: Any = 1.0, offset: float = 0.0) -> Dataset:
    X, y = points
    return Dataset(X * scale + offset, y)


def _size(random: Generator) -> dict[str, Dataset]:
    return {f"n={n}": Dataset(*overlapping(random, n, 10)) for n in (30, 100, 300, 1000, 3000)}


def _overlap(random: Generator) -> dict[str, Dataset]:
    return {
        f"centres {apart:g} apart": Dataset(*overlapping(random, 200, 5, apart)) for apart in (8, 4, 2, 1, 0)
    }


def _conditioning(random: Generator) -> dict[str, Dataset]:
    return {
        f"condition 1e{power}": Dataset(*generators.collinear(random, 100, 10.0**power))
        for power in (0, 2, 4, 6, 8)
    }


def _offset(random: Generator) -> dict[str, Dataset]:
    points = overlapping(random, 100)
    return {f"offset 1e{power}": _changed(points, offset=10.0**power) for power in (0, 2, 4, 6, 8)}


def _sparsity(random: Generator) -> dict[str, Dataset]:
    return {
        f"density {density:g}": Dataset(*generators.sparse(random, 300, 200, density))
        for density in (0.5, 0.1, 0.02, 0.005)
    }


def _degeneracy(random: Generator) -> dict[str, Dataset]:
    X, y = overlapping(random, 25)
    planar, signs = overlapping(random, 100, 2)
    on_margin = np.column_stack([signs, planar])
    return {
        "repeated rows": Dataset(np.tile(X, (4, 1)), np.tile(y, 4)),
        "both labels on each point": Dataset(np.tile(X, (2, 1)), np.concatenate([y, -y])),
        "all on the margin": Dataset(on_margin, signs),
        "repeated columns": Dataset(np.tile(planar, 4), signs),
        "integer lattice": Dataset(np.round(planar), signs),
        "wide": Dataset(*overlapping(random, 20, 200)),
    }


def _ill_conditioned(random: Generator) -> dict[str, Dataset]:
    separable, mixed = generators.separable(random, 60), overlapping(random, 60, 4)
    return {
        "separable, units 1e-6": _changed(separable, 1e-6),
        "separable, units 1e6": _changed(separable, 1e6),
        "separable, offset 1e6": _changed(separable, offset=1e6),
        # Saved comparisons hold this name. The street is the band between the margins.
        "separable, street 1e-4": Dataset(*generators.barely_separable(random, 60, 1e-4)),
        "mixed, columns 1e-4 to 1e4": _changed(mixed, np.geomspace(1e-4, 1e4, 4)),
        "mixed, offset 1e4": _changed(mixed, offset=1e4),
        "mixed, offset 1e8": _changed(mixed, offset=1e8),
        "mixed, condition 1e8": Dataset(*generators.collinear(random, 60, 1e8)),
    }


def _quick(random: Generator) -> dict[str, Dataset]:
    by_size = {f"n={n}": Dataset(*overlapping(random, n)) for n in (20, 60, 180)}
    return by_size | {"n=10, units 1e6": _changed(generators.separable(random, 10), 1e6)}


SUITES = {
    "quick": _quick,
    "size": _size,
    "overlap": _overlap,
    "conditioning": _conditioning,
    "offset": _offset,
    "sparsity": _sparsity,
    "degeneracy": _degeneracy,
    "ill_conditioned": _ill_conditioned,
}


def suite(name: str, seed: int = 0) -> dict[str, Dataset]:
    if (make := SUITES.get(name.lower().replace("-", "_"))) is None:
        raise InputError(
            f"Unknown suite {name!r}. Choose from {', '.join(SUITES)}, or give data as {{name: Dataset}}."
        )
    return make(np.random.default_rng(seed))


def usual_formulations(kinds: set[Kind], suite: str) -> list[Formulation]:
    """What is compared on data of these kinds when the user names no formulation."""
    if Kind.TWO_CLASS not in kinds:
        return [CATALOGUE[kind.example + form]() for kind in sorted(kinds) for form in ("", "_dual")]
    hard = [hard_margin(), dual(C=math.inf)] if suite.lower().startswith("ill") else []
    return [soft_margin(C=1.0), hinge(C=1.0), dual(C=1.0), *hard]
