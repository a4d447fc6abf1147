"""What is asked of a user's formulation before it is given a kernel, or its stated dual is believed."""

import math

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp import formulations
from marginqp.declare.kernel_form import require_kernel_form
from marginqp.solving import statements
from tests.restated import dual_form, hard_form, hinge_form, pinball_form, slack_form, textbook_hinge
from tests.test_declared import DATA, blobs


def penalised(penalty, *constraints):
    @mq.formulation
    def mine(m):
        objective = penalty(m) + m.weights @ cp.pos(1 - m.margins)
        return cp.Problem(cp.Minimize(objective), [constraint(m) for constraint in constraints])

    return mine


def stating(family, statement):
    copy = mq.formulation(family.declare)
    copy.states(statement)
    return copy


def quadratic_features(X):
    """Their inner products are (x.z + 1)^2."""
    return np.column_stack([np.einsum("ij,ik->ijk", X, X).reshape(len(X), -1), 2**0.5 * X, np.ones(len(X))])


@pytest.mark.parametrize(
    "family",
    [
        pinball_form,
        formulations.robust,
        formulations.dwd_dual,
        penalised(lambda m: cp.norm(m.w)),
        penalised(lambda m: cp.norm(2 * m.w) ** 2),
        penalised(lambda m: cp.sum(m.w**2 / 2)),
        penalised(lambda m: cp.abs(m.b), lambda m: cp.SOC(cp.Constant(1.0), m.w)),
    ],
)
def test_a_kernel_equals_its_explicit_features(family):
    solution = mq.solve(family(kernel=mq.Polynomial(2)), DATA)
    explicit = mq.solve(family, mq.Dataset(quadratic_features(DATA.X), DATA.y, DATA.weights))
    assert solution.status == explicit.status == "optimal"
    assert solution.objective == pytest.approx(explicit.objective, rel=1e-7)
    new = blobs(seed=3).X
    expected = explicit.decision_function(quadratic_features(new))
    assert solution.decision_function(new) == pytest.approx(expected, abs=2e-3)


def test_precomputed_and_callable_kernels_predict():
    kernel, new = mq.RBF(0.3), blobs(seed=3).X
    expected = mq.solve(formulations.pinball(kernel=kernel), DATA).decision_function(new)
    by_matrix = mq.solve(pinball_form(kernel=kernel(DATA.X, DATA.X)), DATA)
    assert by_matrix.decision_function(kernel(new, DATA.X)) == pytest.approx(expected, abs=1e-5)
    by_function = mq.solve(pinball_form(kernel=lambda X, Z: kernel(X, Z)), DATA)
    assert by_function.decision_function(new) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("backend", ["auto", "clarabel", "smo"])
@pytest.mark.parametrize(
    ("family", "why"),
    [
        (formulations.l1, r"norm1\(w\) depends on them"),
        (formulations.l1_dual, "depends on them"),
        (textbook_hinge, r"reads m\.X"),
        (stating(textbook_hinge, lambda m, C: mq.BoxDual(upper=C * m.weights)), r"reads m\.X"),
        (penalised(lambda m: cp.sum_squares(m.w - 1)), "w - 1.0 depends"),
        (penalised(lambda m: cp.sum_squares(m.w[1:])), "depends on them"),
        (penalised(lambda m: cp.sum_squares(cp.multiply([1, 2, 3], m.w))), "depends on them"),
        (penalised(lambda m: cp.max(m.w**2)), "depends on them"),
        (penalised(lambda m: cp.sum_squares(m.w), lambda m: m.w >= 0), "0.0 <= w depends"),
        (penalised(lambda m: cp.sum_squares(m.w) / m.d), r"m\.d"),
    ],
)
def test_a_kernel_that_would_change_the_meaning_is_refused(family, why, backend):
    with pytest.raises(mq.InputError, match=f"cannot take a kernel.*{why}"):
        mq.solve(family(kernel="rbf"), DATA, backend)


def test_the_built_in_statements_deserve_their_trust():
    families = [getattr(formulations, name) for name in formulations.__all__]
    trusted = [family() for family in families if isinstance(family, mq.Family) and family.trusted]
    assert len(trusted) > 10
    for formulation in trusted:
        require_kernel_form(formulation.declare, formulation.on(DATA).sample, formulation.name)
        family, parameters = formulation.family, tuple(formulation.parameters.items())
        assert statements._confirmed(family, family.statement, parameters, True), family


@pytest.mark.parametrize(
    ("family", "statement"),
    [
        (hinge_form, lambda m, C: mq.BoxDual(upper=C)),
        (hinge_form, lambda m, C: mq.BoxDual(upper=2 * C * m.weights)),
        (hinge_form, lambda m, C: mq.BoxDual(upper=math.inf)),
        (slack_form, lambda m, C: mq.BoxDual(upper=C * m.weights, scale=2)),
        (dual_form, lambda m, C: mq.EntropyDual(upper=C * m.weights)),
        (pinball_form, lambda m, C, tau: mq.BoxDual(upper=C * m.weights)),
    ],
)
@pytest.mark.parametrize("C", [1e-4, 1, 1e4])
def test_a_wrong_statement_is_an_error(family, statement, C):
    with pytest.raises(mq.InputError, match="is not that of its declaration"):
        mq.solve(stating(family, statement)(C=C), DATA)


def test_a_right_statement_is_tested_once_and_gets_the_fast_solvers():
    calls = []
    family = stating(hinge_form, lambda m, C: calls.append(m.n) or mq.BoxDual(upper=C * m.weights))
    assert mq.solve(family(C=3), DATA, "smo").status == "optimal"
    calls.clear()
    assert mq.solve(family(C=3), DATA, "smo").status == "optimal"
    assert calls == [DATA.n]
    assert mq.solve(stating(hard_form, lambda m: mq.BoxDual(upper=math.inf)), DATA).status == "not_separable"


@pytest.mark.parametrize("kernel", [None, "rbf"])
@pytest.mark.parametrize(("factor", "status"), [(1, "optimal"), (2, "inaccurate")])
def test_a_statement_that_fits_only_the_users_rows_is_audited_by_the_declaration(factor, status, kernel):
    @mq.formulation
    def priced(m, prices):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + prices @ cp.pos(1 - m.margins)))

    priced.states(lambda m, prices: mq.BoxDual(upper=factor * prices))
    assert mq.solve(priced(np.linspace(0.5, 2, DATA.n), kernel=kernel), DATA, "smo").status == status


@pytest.mark.parametrize("backend", ["auto", "smo", "clarabel"])
@pytest.mark.parametrize(("name", "status"), [("nu_svm", "unbounded"), ("nu_svm_dual", "infeasible")])
def test_a_class_total_out_of_reach_has_a_witness(name, status, backend):
    def statement(m, nu):
        cap = m.weights / m.weights.sum()
        return mq.BoxDual(upper=cap, linear=0.0, class_total=nu / 2, declares_dual="dual" in name)

    solution = mq.solve(stating(formulations.lookup(name), statement)(nu=0.8), DATA, backend)
    assert solution.status == status
    assert solution.witness is not None
