"""What is read from a declaration, and the check of that reading against the declaration itself."""

import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.declare import formulation as formulation_module
from marginqp.formulations import dwd, soft_margin
from marginqp.problem.losses import Quadratic
from tests.support import declarations, spellings
from tests.support.generators import dense
from tests.support.restated import dual_form, hinge_form

DATA = mq.Dataset(*dense(60, 3))


def minimised(cost, constraints=lambda m: []):
    return mq.formulation(
        lambda m: cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + cost(m)), constraints(m))
    )


def hinges(m):
    return cp.sum(cp.pos(1 - m.margins))


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_problems_in_random_spellings(first):
    counts, faults = spellings.survey(range(first, first + 50))
    assert not faults
    assert counts["composite", "optimal"] >= 38


@pytest.mark.parametrize("backend", ["smo", "active_set", "interior_point", "clarabel", "osqp"])
def test_each_backend_takes_them(backend):
    counts, faults = spellings.survey(range(1000, 1040), backend)
    assert not faults
    assert counts["composite", "optimal"] >= 15


def test_the_judge_sees_a_wrong_answer():
    case = spellings.case(1)
    (formulation, scale), known = spellings.declared(case, 1), spellings.plain(case)
    solution = mq.solve(formulation, case.data)
    assert not spellings.fault(case, solution, scale, known)
    negated = replace(solution.classifier, coefficients=-solution.classifier.coefficients)
    for wrong in ({"objective": solution.objective * 1.001}, {"classifier": negated}, {"composite": None}):
        assert spellings.fault(case, replace(solution, **wrong), scale, known)


@pytest.mark.parametrize(
    "cost",
    [
        lambda m: cp.sum(cp.abs(1 - m.margins) + 1 - m.margins) / 2,
        lambda m: cp.sum(cp.pos(1 - m.margins[m.y > 0])) + cp.sum(cp.pos(1 - m.margins[m.y < 0])),
        lambda m: cp.sum(cp.pos(2 - 2 * cp.multiply(m.y, m.X @ m.w - cp.Variable()))) / 2,
        lambda m: cp.norm1(cp.neg(m.margins - 1)),
    ],
)
def test_any_spelling_of_the_hinge_is_the_built_in_problem(cost):
    read, known = (family().on(DATA).composite for family in (minimised(cost), soft_margin))
    assert read.hinge
    assert (read.level, read.loss.upper) == (pytest.approx(known.level), pytest.approx(known.loss.upper))


@pytest.mark.parametrize(
    ("family", "named"),
    [
        (minimised(lambda m: hinges(m) + cp.norm(m.w)), "Pnorm(w, 2)"),
        (minimised(hinges, lambda m: [cp.sum(cp.pos(-m.margins)) <= 30]), "Sum(maximum("),
        (minimised(lambda m: cp.sum(cp.maximum(0, 1 - m.margins[1:], 1 - m.margins[:-1]))), "maximum(0.0"),
        (minimised(lambda m: cp.log_sum_exp(-m.margins)), "log_sum_exp"),
        (dwd, "Power(margins + xi"),
    ],
)
def test_a_cone_program_names_the_expression_that_made_it_one(family, named):
    solution = mq.solve(family, DATA)
    assert solution.status == "optimal" and solution.composite is None
    assert named in solution.form == solution.to_dict()["form"]
    assert "cone program, because" in str(solution)


def test_a_global_that_changes_is_read_again():
    prices = {"C": 1.0}
    family = minimised(lambda m: prices["C"] * hinges(m))
    for prices["C"] in (1.0, 0.01):
        assert mq.solve(family, DATA).objective == pytest.approx(
            mq.solve(soft_margin(prices["C"]), DATA).objective
        )


def test_an_array_of_prices_loses_nothing():
    prices = np.linspace(0.1, 2, DATA.n)
    solution = mq.solve(minimised(lambda m: m.per_row(prices) @ cp.pos(1 - m.margins)), DATA, "smo")
    assert solution.objective == pytest.approx(mq.solve(soft_margin, DATA.replace(weights=prices)).objective)


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.5)])
@pytest.mark.parametrize("family", [hinge_form, dual_form, soft_margin])
@pytest.mark.parametrize(
    "slip",
    [
        lambda c: {"level": 1.01 * c.level},
        lambda c: {"loss": Quadratic(c.loss.lower, 2 * c.loss.upper, c.loss.ridge)},
        lambda c: {"A": 1.01 * c.A},
        lambda c: {"scale": 1.001 * c.scale},
    ],
    ids=["level", "cap", "rows", "scale"],
)
def test_a_slip_in_the_reader_is_never_certified(slip, family, kernel, monkeypatch):
    read = formulation_module.read

    def misread(*arguments):
        reading = read(*arguments)
        return replace(reading, composite=replace(reading.composite, **slip(reading.composite)))

    monkeypatch.setattr(formulation_module, "read", misread)
    solution = mq.solve(family(kernel=kernel), DATA, "active_set")
    assert (solution.status, solution.certificate.gap) == ("inaccurate", np.inf)
    assert "not the problem that was read" in solution.message


@pytest.mark.parametrize("family", [declarations.insensitive_pinball, declarations.fair], ids=str)
def test_a_kernel_forms_no_gram_matrix(family):
    n = 6000
    data, formulation = mq.Dataset(*dense(n, 4)), family(kernel=mq.RBF(0.2))
    mq.solve(formulation, data.take(range(600)))  # compiling takes memory too
    tracemalloc.start()
    solution = mq.solve(formulation, data, mq.SMO(finish=True, cache_mb=20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < 8 * n * n / 4


@pytest.mark.parametrize(
    ("family", "kernel"),
    [
        (f, k)
        for f in declarations.OTHERS
        for k in (None, mq.RBF(0.1))
        if not (k and f is declarations.monotone)
    ],
    ids=str,
)
def test_published_formulations_are_solved_by_our_own_methods(family, kernel):
    data = mq.Dataset(*dense(1500 if kernel is None else 250, 8, seed=5))
    solution = mq.solve(family(kernel=kernel), data)
    assert (solution.status, len(solution.route)) == ("optimal", 1)
    assert solution.objective == pytest.approx(
        family(kernel=kernel).problem(data).solve("CLARABEL"), rel=1e-6
    )


def test_the_old_names_say_what_to_do():
    for old in (
        lambda: hinge_form.states,
        lambda: mq.BoxDual,
        lambda: mq.EntropyDual,
        lambda: mq.WidestMargin,
    ):
        with pytest.raises(AttributeError, match=r"^[^\n]*Delete the function under @\w+\.states\.$"):
            old()
