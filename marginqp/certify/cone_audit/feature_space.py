"""A kernel's feature space as the checker takes it, and the way there from the factor that a solver saw."""

import math
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.certify.cone.kernel import FeatureSpace, KernelProblem, KernelUse
from marginqp.certify.kernel.scores import kernel_diagonal_bound, kernel_scores
from marginqp.core.arrays import Dense, Vector, dense, first_equal_row
from marginqp.core.balls import OUTWARD, Ball, BallMatrix
from marginqp.data.kernels import Polynomial
from marginqp.data.sample import Sample
from marginqp.declare.conic.program import ConeProgram
from marginqp.declare.model import Model

#: A polynomial kernel with more features than this is not written out.
_MOST_MONOMIALS = 500


@dataclass(frozen=True, eq=False)
class KernelView:
    """`problem` is None if the declaration uses the factor in a way that the kernel cannot replace."""

    problem: KernelProblem | None
    sample: Sample

    @classmethod
    def of(cls, model: Model, program: ConeProgram) -> "KernelView":
        sample, image = model.sample, program.lowering.image_of
        if any(not isinstance(a, cp.Expression) or a.is_constant() for a, _ in model.combinations):
            return cls(None, sample)  # that combination is a constant, which came of the factor
        products = model.signed_products
        scores = [] if products is None or image(products) is None else [(image(products), sample.y)]
        combinations = [(image(v), sample.y, image(a)) for a, v in model.combinations if image(v) is not None]
        w = program.place_of(model.w) if model.uses("w") else None
        use = KernelUse(sample.kernel_features[0].shape[1], w, scores, combinations)
        lengths = np.sqrt(np.abs(kernel_diagonal_bound(sample))) * OUTWARD
        space = FeatureSpace(
            partial(kernel_scores, sample, precise=True), lengths, cache(partial(_null_equations, sample))
        )
        problem = KernelProblem(program, use, space)
        return cls(problem if problem.supported else None, sample)

    def coefficients(self, vectors: Dense) -> Dense:
        """Each row, a vector in the factor's coordinates, as a combination of the points."""
        return self.sample.expansions(vectors)

    def of_w(self, x: Vector) -> Vector:
        assert self.problem is not None
        place = self.problem.use.w
        return np.zeros(self.sample.n) if place is None else self.coefficients(x[None, place])[0]


def _null_equations(sample: Sample) -> BallMatrix:
    """The monomials of a polynomial kernel. For any other, the coefficients of equal points must cancel."""
    if sample.copies > 1:
        own = _null_equations(sample.base)
        return BallMatrix(
            *(sp.csr_array(sp.block_diag([part] * sample.copies)) for part in (own.mid, own.rad))
        )
    kernel, (n, d) = sample.kernel, sample.X.shape
    if (
        sample.gram is None
        and type(kernel) is Polynomial
        and math.comb(d + kernel.degree, d) <= _MOST_MONOMIALS
    ):
        factors = [*dense(sample.X).T, *([np.ones(n)] if kernel.coef0 else [])]
        monomials = [
            math.prod(map(Ball.exact, chosen), start=Ball.exact(np.ones(n)))
            for chosen in combinations_with_replacement(factors, kernel.degree)
        ]
        return BallMatrix(sp.csr_array([m.mid for m in monomials]), sp.csr_array([m.rad for m in monomials]))
    first = first_equal_row(sample.X if sample.gram is None else sample.gram)
    return BallMatrix.exact(sp.csr_array((np.ones(n), (first, np.arange(n))), shape=(n, n)))
