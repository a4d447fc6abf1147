"""The `m` that a declaration receives."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from marginqp.core.arrays import Matrix, Vector, scale_rows
from marginqp.core.errors import InputError
from marginqp.data.dataset import as_matrix
from marginqp.data.further import find_block
from marginqp.data.gram import require_gram_memory
from marginqp.data.kernels import Precomputed
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample, shifted
from marginqp.results.prediction import Rule

#: CVXPY and a solver hold a dense matrix in about this many sparse copies' worth of memory.
_COMPILED_COPIES = 16
KERNEL_REMEDY = "Use only m.margins and the Euclidean norm of m.w (in a dual, m.gram_form), or drop kernel=."


@dataclass(frozen=True)
class Conditioning:
    """An exact change of variables that a backend asks for. The declaration does not notice it."""

    #: Measure the features from the sample's origin.
    centred: bool = False
    #: Give the margins, and sum_i a_i y_i x_i, variables of their own. The equalities that define them, the
    #: *ties*, have alpha and w as multipliers, which CVXPY would otherwise hide.
    tied: bool = False
    #: With a kernel, write `gram_form` over a factor of the Gram matrix.
    factored: bool = False


class _SideData(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        known = f" It has {', '.join(map(repr, self))}." if self else ""
        raise InputError(
            f"The data has no side data {name!r}.{known} Pass extra={{{name!r}: ...}} to mq.Dataset."
        )


class Model:
    """The `m` that a declaration receives: the data, and the variables that margin problems share.

    A primal uses `w`, `b`, `margins` and `scores`. A dual uses `alpha`, `gram_form` and `balanced`. Any other
    variable is a plain `cp.Variable`, and comes back by its name in `solution.variables`.

    Attributes
    ----------
    X
        The n x d matrix of the points. Rows of weight 0 are left out, here and in every other attribute. It
        is standardised if the data set is. A declaration that reads it takes no kernel.
    y
        The label of each row, -1 or +1. Regression has none.
    targets
        In regression, the number to be fitted at each row.
    weights
        The weight of each row. Multiply each row's loss by it, as in `m.weights @ loss`.
    extra
        The side data that was given to `Dataset` as `extra=`, by name.
    n, d
        The number of rows, and of features.
    intercept
        Whether b is free. It is False under `intercept=False`.
    w
        The variable that is normal to the plane, with d entries. Under a kernel, only its Euclidean norm may
        be used.
    b
        The intercept, a variable. With no intercept it is the constant 0.
    scores
        `X @ w + b`: the score of each row, under any kernel.
    margins
        `y * scores`: the margin of each row, which is positive on its own side of the plane. Regression has
        none.
    alpha
        The variable of a dual, with one multiplier for each row.
    """

    def __init__(self, sample: Sample, conditioning: Conditioning | None = None) -> None:
        self.sample = sample
        self.conditioning = conditioning or Conditioning()
        self.y: Vector = sample.y
        self.n: int = sample.n
        self.kind: Kind = sample.data.kind
        self.intercept: bool = sample.intercept
        #: The equalities of `Conditioning.tied`, by the name of their multiplier.
        self.ties: dict[str, cp.Constraint] = {}
        #: y * (X w), once the declaration has asked for the margins.
        self.signed_products: cp.Expression | None = None
        #: Each argument of `combination`, with its result.
        self.combinations: list[tuple[cp.Expression, cp.Expression]] = []
        #: What was given to `no_classifier`, and to `w_is_multiplier`.
        self.classifier_lack = ""
        self._w_factor: Any = None
        #: What was given to `predicts`.
        self.rule: Rule | None = None
        self._asked_for_points = False
        #: The results of `scores_at` and of `combination_at`.
        self.further_scores: list[cp.Expression] = []
        self.further_combinations: list[cp.Expression] = []
        #: With many classes: what the declaration was given, and each vector with its form in columns.
        self.view: Any = None
        self.in_columns: list[tuple[cp.Expression, cp.Expression]] = []

    @cached_property
    def weights(self) -> Vector:
        return self.sample.weights

    @cached_property
    def X(self) -> Matrix:
        return self._features

    @cached_property
    def _features(self) -> Matrix:
        sample = self.sample
        if not sample.linear:
            require_gram_memory(self.sample.base.n, _COMPILED_COPIES * self.sample.copies)
            return sample.kernel_features[0]
        return sample.features if sample.origin.any() else sample.X

    @cached_property
    def d(self) -> int:
        return self.width

    @property
    def width(self) -> int:
        return (self.sample.X if self.sample.linear else self._features).shape[1]

    @cached_property
    def w(self) -> cp.Expression:
        return cp.Variable(self.width, name="w")

    @cached_property
    def offset(self) -> cp.Expression:
        """The intercept in the coordinates that the solver sees.

        :meta private:
        """
        return cp.Variable(name="b") if self.intercept else cp.Constant(0.0)

    @cached_property
    def b(self) -> cp.Expression:
        return self.offset - self.sample.origin @ self.w if self.moved else self.offset

    @cached_property
    def alpha(self) -> cp.Expression:
        return cp.Variable(self.n, name="alpha")

    @cached_property
    def margins(self) -> cp.Expression:
        # Not multiply(y, X @ w + b): CVXPY infers wrong bounds from that for HiGHS, PIQP and others.
        margins = self.signed_products = self._signed_rows @ self.w
        if self.intercept:
            margins = margins + self.y * self.offset
        if not self.conditioning.tied:
            return margins
        variable = cp.Variable(self.n, name="margins")
        self.ties["alpha"] = variable == margins
        return variable

    @cached_property
    def scores(self) -> cp.Expression:
        return self._signed(self.margins) if self.kind == Kind.TWO_CLASS else self.margins

    def scores_at(self, points: Any) -> cp.Expression:
        """The scores `w.u + b` of further points, such as unlabelled ones, under any kernel.

        `points` has a row for each point, in the data's own units. They are standardised if the data set is.
        """
        self.further_scores.append(self.features_at(points) @ self.w + self.b)
        return self.further_scores[-1]

    def combination_at(self, points: Any, c: cp.Expression) -> cp.Expression:
        """`sum_k c_k u_k` over further points u, under any kernel.

        If a primal has `scores_at(points)`, its dual adds this to `combination`.
        """
        self.further_combinations.append(c @ self.features_at(points))
        return self.further_combinations[-1]

    def features_at(self, points: Any) -> Matrix:
        """Further points as `X` would hold them: standardised if the data set is. It takes no kernel."""
        scaling, points = self.sample.data.scaling, self.checked_points(points)
        if not self.sample.linear:
            raise InputError(
                "m.features_at takes only the linear kernel. Use m.scores_at or m.combination_at."
            )
        return points if scaling is None else scaling.apply(points)

    def checked_points(self, points: Any) -> Matrix:
        self._asked_for_points = True
        if isinstance(self.sample.kernel, Precomputed):
            raise InputError(
                "A precomputed kernel has no values at the points of m.scores_at. Give the kernel by name, "
                "or as a function."
            )
        d, points = self.sample.base.data.d, as_matrix(points, "The argument of m.scores_at")
        if points.shape[1] != d:
            raise InputError(f"m.scores_at was given {points.shape[1]} columns. Give the data's {d}.")
        return points

    @property
    def has_further_points(self) -> bool:
        return self._asked_for_points or bool(self.sample.further)

    def predicts(self, *, intercept: Any = None, nearest_plane: bool = False) -> None:
        """Say how to predict, where the problem itself does not.

        Parameters
        ----------
        intercept
            A function that sets b after the solve. It is given the array of `w.x_i` over the rows, at the
            audited w, and returns b. Under `intercept=False` it is not called, and b is 0.
        nearest_plane
            With many classes: the class whose plane is nearest wins, and not the one with the highest score.
            That is the least `|f_c(x)| / |w_c|`.
        """
        many = self.kind == Kind.MULTICLASS
        valid = nearest_plane and intercept is None if many else callable(intercept) and not nearest_plane
        if not valid:
            raise InputError(
                'm.predicts takes nearest_plane=True under @mq.formulation(kind="multiclass"). For the '
                "other kinds it takes intercept=, a function from the rows' scores to b."
            )
        self.rule = Rule(intercept, many)

    def _signed(self, values: cp.Expression) -> cp.Expression:
        return sp.diags_array(self.y, format="csr") @ values

    @cached_property
    def targets(self) -> Vector:
        if self.kind != Kind.REGRESSION:
            raise InputError('m.targets is for regression. Write @mq.formulation(kind="regression").')
        return self.per_row(self.sample.data.y)

    @cached_property
    def extra(self) -> dict[str, Any]:
        return _SideData({name: self.per_row(values) for name, values in self.sample.data.extra.items()})

    def per_row(self, values: Any) -> Any:
        """Of an array with an entry for each row of the data set, the entries that go with `X` and `y`.

        Use it on a parameter that is such an array, since the model leaves out rows of weight 0.
        """
        values = values.tocsr() if sp.issparse(values) else np.atleast_1d(values)
        if values.shape[0] != self.sample.data.n:
            raise InputError(
                f"per_row was given {values.shape[0]} rows, and the data set has {self.sample.data.n}. "
                "For a fold or a pair of classes, pass the same subset or keep these values in X."
            )
        return values[self.sample.rows]

    def combination(self, a: cp.Expression) -> cp.Expression:
        """`sum_i a_i y_i x_i`, for a dual that needs this vector itself, and not only its squared length."""
        a = a if isinstance(a, cp.Expression) else cp.Constant(a)
        for argument, known in self.combinations:
            if argument is a:
                return known
        self.combinations.append((a, self._combination(a)))
        return self.combinations[-1][1]

    def _combination(self, a: cp.Expression) -> cp.Expression:
        return self._signed_rows.T @ a

    def combined(self, alpha: Any) -> Vector:
        """`combination` of numbers.

        :meta private:
        """
        return alpha @ self._signed_rows

    def gram_form(self, a: cp.Expression) -> cp.Expression:
        """`sum_ij a_i a_j y_i y_j K(x_i, x_j)`: the quadratic term of a dual, under any kernel.

        It is `|w|^2` at `w = sum_i a_i y_i x_i`. For regression and for one class, each y is 1.
        """
        if not (self.sample.linear or self.conditioning.factored or self.sample.copies > 1):
            # The sample has tested the kernel at its own scale; CVXPY's test is absolute.
            signed = self.sample.gram_matrix(_COMPILED_COPIES) * np.outer(self.y, self.y)
            return cp.quad_form(a, cp.psd_wrap(signed))
        combination = self.combination(a)
        if not self.conditioning.tied or "w" in self.ties:
            return cp.sum_squares(combination)
        variable = cp.Variable(self.width, name="combination")
        self.ties["w"] = combination == variable
        return cp.sum_squares(variable)

    def balanced(self, a: cp.Expression) -> list[cp.Constraint]:
        """What a free b requires of the dual, as a list: `[y @ a == 0]`, or `[]` with no intercept."""
        return [self.y @ a == 0] if self.intercept else []

    def w_is_multiplier(self, times: float = 1.0) -> None:
        """In a dual, say what w is: `times` the multiplier of the combination, as in a Lagrangian dual.

        With `-c * gram_form(a)` in a maximised objective, that makes `w = times * 2 c * sum_i a_i y_i x_i`.
        Unless a dual says this, the scale and the sign of w go by convention.
        """
        self._w_factor = times

    def no_classifier(self, why: str) -> None:
        """In a dual, say that w and b cannot be recovered from it.

        A solution then has the optimum and the variables, and gives `why` when it is asked to predict.
        """
        self.classifier_lack = str(why) or "The declaration has no classifier."

    @property
    def stated_unit(self) -> float | None:
        """The multiplier of the combination over w, if the declaration has said what that is.

        :meta private:
        """
        if (times := self._w_factor) is None:
            return None
        if not (isinstance(times, Real) and math.isfinite(times) and times):
            raise InputError(f"m.w_is_multiplier takes one finite number other than 0, not {times!r}.")
        return 1 / float(times)

    def of_rows(self) -> "Model":
        """A model like this one, of the data's own rows.

        :meta private:
        """
        return Model(self.sample.of_rows)

    def tied_multiplier(self, name: str) -> Vector | None:
        """After a solve: "alpha" or "w", as the multiplier of its equality.

        :meta private:
        """
        value = self.ties[name].dual_value if name in self.ties else None
        return None if value is None else np.ravel(value)

    def uses(self, name: str) -> bool:
        """Whether the declaration has asked for this attribute.

        :meta private:
        """
        return name in vars(self)

    def leaf(self, name: str) -> Any:
        """This attribute, or None if the declaration has not asked for it.

        :meta private:
        """
        return vars(self).get(name)

    def own_variables(self, problem: cp.Problem) -> list[cp.Variable]:
        """The variables that the declaration made itself, in the order in which it made them.

        :meta private:
        """
        shared = [self.leaf(name) for name in ("w", "offset", "alpha", "margins")]
        shared += [tie.args[1] for tie in self.ties.values()] + [result for _, result in self.combinations]
        held = {variable.id: variable for variable in problem.variables()}
        for argument, result in self.combinations:  # as a leaf, a combination hides what is only inside it
            if isinstance(result, cp.Variable) and result.id in held:
                held |= {variable.id: variable for variable in argument.variables()}
        own = (variable for variable in held.values() if not any(variable is each for each in shared))
        return sorted(own, key=lambda variable: variable.id)

    @property
    def moved(self) -> bool:
        """Whether the margins and `gram_form` measure the features from another origin than the user's.

        :meta private:
        """
        return self.conditioning.centred and self.sample.linear and bool(self.sample.origin.any())

    @cached_property
    def _signed_rows(self) -> Matrix:
        return scale_rows(self.sample.X if self.moved else self._features, self.y)


class Symbols(Model):
    """The model that the reader gives a declaration.

    The margins and each combination are leaves of the tree, so that declaring copies no X and forms no Gram
    matrix.
    """

    def __init__(self, sample: Sample, name: str) -> None:
        super().__init__(sample)
        self.name = name
        #: With a kernel: the further points that were asked for, which the next run's sample must hold.
        self.wanted: list[Matrix] = []
        self.refusal = (
            f"{name} cannot take a kernel, since a kernel's features have no coordinates of their own"
        )

    def of_rows(self) -> Model:
        return Symbols(self.sample.of_rows, self.name)

    @cached_property
    def _features(self) -> Matrix:
        if not self.sample.linear:
            raise InputError(f"{self.refusal}, and it reads m.X. {KERNEL_REMEDY}")
        return shifted(self.sample.X, -self.sample.origin)

    @property
    def width(self) -> int:
        """With a kernel, any width above 1 serves, as only the length of w can matter."""
        return self.sample.data.d if self.sample.linear else max(self.sample.data.d, 2)

    @cached_property
    def margins(self) -> cp.Expression:
        self.w, self.b  # noqa: B018  (the margins hold both)
        return cp.Variable(self.n, name="margins")

    def scores_at(self, points: Any) -> cp.Expression:
        if self.sample.linear:
            return super().scores_at(points)
        self.w, self.b  # noqa: B018  (the scores hold both)
        return cp.Variable(self.want(points))

    def combination_at(self, points: Any, c: cp.Expression) -> cp.Expression:
        if self.sample.linear:
            return super().combination_at(points, c)
        self.want(points)
        return cp.Variable(self.width)

    def want(self, points: Any) -> int:
        """Note these further points, and count them."""
        if find_block(self.wanted, points := self.checked_points(points)) is None:
            self.wanted.append(points)
        return points.shape[0]

    def _signed(self, values: cp.Expression) -> cp.Expression:
        return cp.multiply(self.y, values)

    def _combination(self, a: cp.Expression) -> cp.Expression:
        if a.shape != (self.n,) or not a.is_affine():
            fault = f"has the shape {a.shape}" if a.is_affine() else "is not linear in the variables"
            raise InputError(
                "m.gram_form and m.combination take an affine expression with one entry for each of the "
                f"{self.n} rows, such as m.alpha. This one {fault}."
            )
        return cp.Variable(self.width, name="combination")

    def gram_form(self, a: cp.Expression) -> cp.Expression:
        return cp.sum_squares(self.combination(a))
