"""Seeded families of data sets, each of which varies one thing that solvers find hard."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.data.dataset import Dataset
from marginqp.data.kinds import Kind
from marginqp.declare.formulation import Formulation
from marginqp.formulations import CATALOGUE, dual, hard_margin, hinge, soft_margin

Generator = np.random.Generator


def _clouds(rng: Generator, n: int = 100, d: int = 5, apart: float = 2.0) -> tuple[Any, Any]:
    """Two unit Gaussians whose centres are `apart`."""
    y = np.resize([-1.0, 1.0], n)
    return rng.standard_normal((n, d)) + np.outer(y, np.full(d, apart / (2 * math.sqrt(d)))), y


def _separable(rng: Generator, n: int = 60, d: int = 4, street: float = 1.0) -> tuple[Any, Any]:
    """Two halves of a Gaussian, pushed `street` apart and turned off the axes."""
    X, y = _clouds(rng, n, d, 0.0)
    X[:, 0] = y * (np.abs(X[:, 0]) + street / 2)
    return X @ np.linalg.qr(rng.standard_normal((d, d)))[0], y


def _changed(points: tuple[Any, Any], scale: Any = 1.0, offset: float = 0.0) -> Dataset:
    return Dataset(points[0] * scale + offset, points[1])


def _collinear(rng: Generator, condition: float, n: int = 100) -> Dataset:
    X, y = _clouds(rng, n)
    turn = np.linalg.qr(rng.standard_normal((5, 5)))[0]
    return Dataset(X * np.geomspace(condition**0.5, condition**-0.5, 5) @ turn, y)


def _sparse(rng: Generator, density: float, n: int = 300, d: int = 200) -> Dataset:
    X = sp.csr_array(rng.standard_normal((n, d)) * (rng.random((n, d)) < density))
    scores = X @ rng.standard_normal(d) + 0.3 * rng.standard_normal(n)
    return Dataset(X, scores > np.median(scores))


def _size(rng: Generator) -> dict[str, Dataset]:
    return {f"n={n}": Dataset(*_clouds(rng, n, 10)) for n in (30, 100, 300, 1000, 3000)}


def _overlap(rng: Generator) -> dict[str, Dataset]:
    return {f"centres {apart:g} apart": Dataset(*_clouds(rng, 200, 5, apart)) for apart in (8, 4, 2, 1, 0)}


def _conditioning(rng: Generator) -> dict[str, Dataset]:
    return {f"condition 1e{power}": _collinear(rng, 10.0**power) for power in (0, 2, 4, 6, 8)}


def _offset(rng: Generator) -> dict[str, Dataset]:
    points = _clouds(rng)
    return {f"offset 1e{power}": _changed(points, offset=10.0**power) for power in (0, 2, 4, 6, 8)}


def _sparsity(rng: Generator) -> dict[str, Dataset]:
    return {f"density {density:g}": _sparse(rng, density) for density in (0.5, 0.1, 0.02, 0.005)}


def _degeneracy(rng: Generator) -> dict[str, Dataset]:
    X, y = _clouds(rng, 25)
    flat, signs = _clouds(rng, 100, 2)
    on_margin = np.column_stack([signs, flat])
    return {
        "repeated rows": Dataset(np.tile(X, (4, 1)), np.tile(y, 4)),
        "both labels on each point": Dataset(np.tile(X, (2, 1)), np.concatenate([y, -y])),
        "all on the margin": Dataset(on_margin, signs),
        "repeated columns": Dataset(np.tile(flat, 4), signs),
        "integer lattice": Dataset(np.round(flat), signs),
        "wide": Dataset(*_clouds(rng, 20, 200)),
    }


def _ill_conditioned(rng: Generator) -> dict[str, Dataset]:
    separable, mixed = _separable(rng), _clouds(rng, 60, 4)
    return {
        "separable, units 1e-6": _changed(separable, 1e-6),
        "separable, units 1e6": _changed(separable, 1e6),
        "separable, offset 1e6": _changed(separable, offset=1e6),
        "separable, street 1e-4": _hairline(rng, 1e-4),
        "mixed, columns 1e-4 to 1e4": _changed(mixed, np.geomspace(1e-4, 1e4, 4)),
        "mixed, offset 1e4": _changed(mixed, offset=1e4),
        "mixed, offset 1e8": _changed(mixed, offset=1e8),
        "mixed, condition 1e8": _collinear(rng, 1e8, 60),
    }


def _hairline(rng: Generator, street: float) -> Dataset:
    X, y = _separable(rng, street=0.0)
    normal = np.linalg.lstsq(X, y)[0]
    normal /= np.linalg.norm(normal)
    distances = np.abs(X @ normal)
    distances[:20] = 0  # a third of the points line the street
    return Dataset(X + np.outer(y * (distances + street / 2) - X @ normal, normal), y)


def _quick(rng: Generator) -> dict[str, Dataset]:
    return {f"n={n}": Dataset(*_clouds(rng, n)) for n in (20, 60, 180)} | {
        "n=10, units 1e6": _changed(_separable(rng, 10), 1e6)
    }


SUITES = {
    make.__name__[1:]: make
    for make in (_quick, _size, _overlap, _conditioning, _offset, _sparsity, _degeneracy, _ill_conditioned)
}


def suite(name: str, seed: int = 0) -> dict[str, Dataset]:
    if (make := SUITES.get(name.lower().replace("-", "_"))) is None:
        raise InputError(
            f"Unknown suite {name!r}. Choose from {', '.join(SUITES)}, or give data as {{name: Dataset}}."
        )
    return make(np.random.default_rng(seed))


def usual_formulations(kinds: set[Kind], suite: str) -> list[Formulation]:
    if Kind.TWO_CLASS not in kinds:
        return [CATALOGUE[kind.example + form]() for kind in sorted(kinds) for form in ("", "_dual")]
    hard = [hard_margin(), dual(C=math.inf)] if suite.lower().startswith("ill") else []
    return [soft_margin(C=1.0), hinge(C=1.0), dual(C=1.0), *hard]
