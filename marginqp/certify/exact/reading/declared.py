"""A solution's problem, read exactly and put in standard form."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp

from marginqp.certify.exact.arithmetic import ONE, ZERO, Rational, Sparse, rational
from marginqp.certify.exact.decimals import Numbers, all_typed, checked_choice, given_numbers, given_weights
from marginqp.certify.exact.general.problem import RationalProgram, RationalTerm
from marginqp.certify.exact.objective import Objective
from marginqp.certify.exact.reading import reduction, tracing
from marginqp.certify.exact.reading.affine import RationalAffine, filled, quotient
from marginqp.certify.exact.reading.form import ENTROPY, NotCoveredError, RationalForm
from marginqp.certify.exact.reading.terms import RationalReader
from marginqp.certify.exact.spaces import ExactKernel
from marginqp.certify.exact.textbook.problem import TextbookProblem
from marginqp.core.arrays import entries
from marginqp.core.errors import InputError
from marginqp.data.stacked import as_written
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.reader.intercept import intercept_weights
from marginqp.problem.composite import Composite, Penalty
from marginqp.results.solution import Solution

#: The scale of w is a float. It stands for an exact number that it equals to 1 part in the first of these,
#: which may be a fraction with a denominator up to the second.
_SAME_SCALE, _SIMPLE_DENOMINATOR = 10**12, 10**6
#: So many terms vote on the sign of w.
_VOTERS = 64


@dataclass(frozen=True)
class ExactReading:
    """`problem` is a `TextbookProblem` where it has the textbook's shape, whatever it was called."""

    problem: TextbookProblem | RationalProgram
    numbers: Numbers
    #: What a reader must know about constants that could not be followed exactly.
    caveat: str


def read(solution: Solution, decimal: bool | None, refusal: str = "Cannot prove") -> ExactReading:
    if not isinstance(solution, Solution) or solution.formulation is None:
        raise InputError(f"{refusal} a {type(solution).__name__}. Give the result of mq.solve.")
    checked_choice(decimal)
    if solution.further_points or solution.sample.further:
        raise InputError(
            f"{refusal} {solution.formulation}: under a kernel, the further points of m.scores_at are not "
            "covered. Rely on the solution's certificate."
        )
    formulation, sample = solution.formulation, as_written(solution.sample)
    composite = solution.composite if solution.form else formulation.on(solution.data).composite
    given = [*given_numbers(solution.data, sample.kernel), *map(_floats_in, formulation.parameters.values())]
    given += [solution.data.y, *map(_floats_in, solution.data.extra.values())]
    trace = tracing.ExactTrace(Numbers(all(map(all_typed, given)) if decimal is None else bool(decimal)))
    problem, model, traced = tracing.run(formulation, sample, trace)
    try:
        with CVXPY_LOCK:
            reader = RationalReader(
                problem, model, trace, composite is not None and composite.penalty != Penalty.RIDGE
            )
        if decimal is None and trace.numbers.decimal and trace.unfollowed:
            return read(solution, False, refusal)
        found = _standard(reader, solution, composite)
    except NotCoveredError as why:
        raise InputError(
            f"{refusal} {formulation}: {why}. LPs, QPs and smooth losses of the "
            "scores are covered. For any other problem, rely on the solution's certificate."
        ) from None
    caveat = ""
    if trace.unfollowed or not traced:
        example = f", such as {trace.unfollowed!r}," if trace.unfollowed else ""
        caveat = f"Constants that could not be traced{example} are taken as CVXPY got them."
    return ExactReading(found, trace.numbers, caveat)


def _floats_in(parameter: Any) -> Any:
    values = entries(parameter.tocsr()) if sp.issparse(parameter) else parameter
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values
    listed = values if isinstance(values, list | tuple) else [values]
    return np.array([value for value in listed if isinstance(value, float)])


def _standard(
    reader: RationalReader, solution: Solution, composite: Composite | None
) -> TextbookProblem | RationalProgram:
    """A primal with no slacks, whose ridge is 0 or 1. A declared dual is turned into its primal."""
    form, sample, sense = reader.form, reader.model.sample, reader.sense
    singles = [columns[0] for _, columns in reader.variables.values() if len(columns) == 1]
    declares_dual = reader.combination is not None
    if reader.combination is not None:
        form, sense, singles = reduction.dual_of(form, reader.combination), -sense, []
    elif (form.losses.curve == ENTROPY).any():
        raise NotCoveredError("it holds an entropy, and is no dual with m.gram_form")
    lengths = [] if reader.length is None else [reader.length]
    reduction.eliminate_slacks(form, np.array(singles + lengths, dtype=np.intp))
    reduction.gather_ridge(form)
    reduction.absorb_costs(form)
    if declares_dual:
        # In regression a multiplier gains its row's target, as a classifier's gains its row's sign.
        sides = view.sample.sides if (view := reader.model.view) else sample.data.y[sample.rows]
        _rescale_w(form, composite, np.sign(sides).astype(int))
    if reader.length is None:
        objective = Objective(sense * (form.ridge or ONE), sense * form.constant)
    else:
        objective = _without_length(form, reader.length, sense)
    if not sample.linear and ((form.s.columns >= form.n) & (form.s.columns < form.first_scalar)).any():
        raise NotCoveredError("it holds coordinates of w, which a kernel does not have")
    _normalise(form)
    kernel = ExactKernel.of(sample.kernel, reader.trace.numbers)
    if sample.copies > 1:
        return replace(_program(form, reader, kernel, objective, declares_dual), intercept=None)
    weights = reader.trace.numbers.many(given_weights(sample.data)[sample.rows])
    return _textbook(form, reader.y, weights, kernel, objective) or _program(
        form, reader, kernel, objective, declares_dual
    )


def _rescale_w(form: RationalForm, composite: Composite | None, y: Any) -> None:
    """A dual fixes w only up to a factor. Take the one that the solution has; any is a sound substitution."""
    if not form.ridge:
        return
    # With w = t w', the objective has ridge t^2 |w'|^2 / 2.
    t = ONE if composite is None else rational(math.sqrt(abs(composite.scale) / float(form.ridge)))
    near = Fraction(float(t)).limit_denominator(_SIMPLE_DENOMINATOR)
    levels = form.s.constant[form.s.rows[form.s.columns < form.n][:1]]
    exact = [ONE, 1 / form.ridge, *(abs(level) * ONE for level in levels), rational(near), t]
    t = next(each for each in exact if abs(each - t) * _SAME_SCALE <= t)
    # Its sign is the one that makes most losses fall as their rows' margins grow.
    rows, losses = form.s.only((form.s.columns < form.n) & (form.s.rows < _VOTERS)), form.losses
    k = rows.rows
    box_side = np.where(
        losses.has_lower[k] & losses.has_upper[k],
        losses.lower[k] + losses.upper[k],
        losses.has_lower[k] * 1 - losses.has_upper[k] * 1,
    )
    votes = (
        np.where(losses.smooth[k], 1, np.where(rows.constant[k] != 0, rows.constant[k], box_side))
        * rows.values
        * y[rows.columns]
    )
    t = -t if (votes > 0).sum() > (votes < 0).sum() else t
    if t != 1:
        form.s.values[form.s.columns < form.first_scalar] *= t
        form.ridge *= t * t


def _without_length(form: RationalForm, length: int, sense: int) -> Objective:
    """Under constraints alone, the least |w| and the widest margin are both had from the least |w|^2 / 2."""
    s, losses = form.s, form.losses
    priced, ball = np.flatnonzero(form.cost.astype(bool)), s.rows[s.columns == length]
    constraints = ~(losses.has_lower & losses.has_upper) & ~(losses.smooth | losses.ridge.astype(bool))
    if form.ridge or len(priced) != 1 or not constraints.all() or losses.lower.any() or losses.upper.any():
        raise NotCoveredError("it holds a norm that is not squared")
    price, form.cost[priced], form.ridge = form.cost[priced[0]] * ONE, 0, ONE
    if priced[0] == length and not len(ball):
        return Objective(sense * price, sense * form.constant, norm=True)
    one_ball = len(ball) == 1 and form.lengths[ball[0]] == 1
    if not (one_ball and np.count_nonzero(s.constant) == 1 and s.constant[ball[0]] < 0):
        raise NotCoveredError("it holds a norm that is not squared")
    # The other constraints are a cone, so the scalar that is maximised can be fixed at 1 in place of |w|.
    radius = -s.constant[ball[0]] * ONE / s.values[s.columns == length][0]
    maximised = s.columns == priced[0]
    s.constant[s.rows[maximised]] -= s.values[maximised] * (1 if price > 0 else -1)
    form.s = s.only(~maximised)
    form.drop(ball)
    return Objective(-sense * abs(price) * radius, sense * form.constant, maximin=True)


def _normalise(form: RationalForm) -> None:
    """Make the ridge 0 or 1, and drop the terms that hold nothing and cost nothing."""
    if form.ridge not in (0, 1):
        losses, inverse = form.losses, 1 / form.ridge
        scaled = {name: getattr(losses, name) * inverse for name in ("lower", "upper", "weight")}
        form.losses = losses._replace(
            **scaled, ridge=losses.ridge * form.ridge, unit=losses.unit * form.ridge
        )
        form.cost, form.ridge = form.cost * inverse, ONE
    if (empty := form.lengths == 0).any():
        form.drop(empty & ~form.s.constant.astype(bool) & ~form.losses.smooth)


def _in_margin_units(form: RationalForm, y: Any) -> RationalAffine:
    """Scale each term that holds one row alone to level - y_i f_i - ..., and return those rows' triplets."""
    s = form.s
    single = np.bincount(s.rows[s.columns < form.first_scalar], minlength=s.size) == 1
    chosen = single[s.rows] & (s.columns < form.n)
    rows = s.only(chosen & ~form.losses.smooth[s.rows])
    factors = filled(s.size, 1)
    factors[rows.rows] = -rows.values * y[rows.columns]
    if (factors != 1).any():
        form.s, form.losses = s.times(quotient(filled(s.size, 1), factors)), form.losses.of_multiple(factors)
    return form.s.only(chosen)


def _textbook(
    form: RationalForm, y: Any, weights: Any, kernel: ExactKernel, objective: Objective
) -> TextbookProblem | None:
    """The statement, if each row has one hinge, constraint or logistic loss of its margin, and b is free."""
    rows = _in_margin_units(form, y)
    s, losses, n = form.s, form.losses, form.n
    if not (form.ridge and s.size == n == len(np.unique(rows.columns)) and not form.cost.any()):
        return None
    if (rows.values != -y[rows.columns]).any():
        return None
    row = np.empty(n, dtype=np.intp)
    row[rows.rows] = rows.columns
    b = s.only(s.columns >= form.first_scalar)
    if len(b.rows) and not (
        len(b.rows) == n and np.ptp(b.columns) == 0 and _uniform(b.values * y[row[b.rows]])
    ):
        return None
    if (losses.curve == "logistic").all() and not s.constant.any():
        loss, caps = "logistic", losses.weight
    elif (
        losses.has_lower.all() and not (losses.lower.any() or losses.ridge.any()) and (s.constant == 1).all()
    ):
        loss, caps = "hinge", losses.upper
        if not losses.has_upper.any():
            return TextbookProblem(None, kernel, bool(len(b.rows)), loss, objective)
    else:
        return None
    prices = quotient(caps, weights[row])
    if not (prices[0] > 0 and _uniform(prices)):
        return None
    return TextbookProblem(prices[0] * ONE, kernel, bool(len(b.rows)), loss, objective)


def _uniform(values: Any) -> bool:
    return bool((values == values[0]).all())


def _program(
    form: RationalForm, reader: RationalReader, kernel: ExactKernel, objective: Objective, declares_dual: bool
) -> RationalProgram:
    s, losses, n, first = form.s, form.losses, form.n, form.first_scalar
    used = first + np.flatnonzero((form.uses > 0)[first:] | form.cost[first:].astype(bool))
    place = {column: j for j, column in enumerate(used.tolist())}
    parts: list[tuple[Sparse, Sparse, Sparse]] = [({}, {}, {}) for _ in range(s.size)]
    for k, column, value in zip(s.rows.tolist(), s.columns.tolist(), s.values * -ONE, strict=True):
        part, at = (0, column) if column < n else (1, column - n) if column < first else (2, place[column])
        parts[k][part][at] = value
    lower = np.where(losses.has_lower, losses.lower * ONE, None)
    upper = np.where(losses.has_upper, losses.upper * ONE, None)
    columns = lower, upper, losses.ridge * ONE, losses.curve, losses.weight * ONE
    terms = [
        RationalTerm(level, *part, *loss)
        for level, part, *loss in zip(s.constant * ONE, parts, *columns, strict=True)
    ]
    program = RationalProgram(
        terms, list(form.cost[used] * ONE), bool(form.ridge), kernel, objective, declares_dual
    )

    # Where each entry of a user's variable is found: among the scalars, or in a dual among the multipliers.
    found: dict[int, tuple[int, Rational]] = {column: (j, ONE) for column, j in place.items()}
    if declares_dual:
        found = {
            int(losses.owner[k]): (int(k), losses.unit[k] * ONE) for k in np.flatnonzero(losses.owner >= 0)
        }
    variables = {
        variable.name(): (variable.shape, [found[column] for column in columns.tolist()])
        for variable, columns in reader.variables.values()
        if all(column in found for column in columns.tolist())
    }
    own = {found[c][0] for _, columns in reader.variables.values() for c in columns.tolist() if c in found}
    intercept = _intercept(program, reader, set(place.values()) if declares_dual else own)
    if intercept is None and not declares_dual and "b" in variables and reader.model.uses("b"):
        intercept = dict(variables["b"][1])
    return replace(program, variables=variables, intercept=intercept)


def _intercept(program: RationalProgram, reader: RationalReader, own: set[int]) -> Sparse | None:
    """b as a combination of the scalars, by the rule that solutions follow."""
    single = [term for term in program.terms if term.row is not None]
    uses = np.bincount([j for term in single for j in term.scalars], minlength=len(program.cost))
    shared = np.flatnonzero(
        uses >= min(np.count_nonzero(reader.y > 0), np.count_nonzero(reader.y < 0))
    ).tolist()
    if not (single and shared):
        return {} if single and not reader.model.intercept else None
    offsets = np.array([[float(t.scalars.get(j, ZERO) / t.rows[t.row]) for j in shared] for t in single])
    rows, users = np.array([term.row for term in single]), np.isin(shared, list(own))
    weights = intercept_weights(offsets, rows, reader.model.sample.y, users, not program.declares_dual)
    if weights is None:
        return None

    def exactly(j: int, weight: float) -> Rational:
        """A weight is a term's own ratio, or half of one."""
        ratios = (t.scalars.get(j, ZERO) / t.rows[t.row] / half for t in single for half in (1, 2))
        return next((ratio for ratio in ratios if float(ratio) == weight), rational(weight))

    return {j: exactly(j, weight) for j, weight in zip(shared, weights.tolist(), strict=True) if weight}
