import itertools
import json
import random

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.cli import main
from marginqp.formulations import crammer_singer, crammer_singer_dual, weston_watkins, weston_watkins_dual
from marginqp.studies.verification.symbolic import compare
from tests.studies.derivation import classes
from tests.support import class_spellings as spellings
from tests.support.class_spellings import many, minimise

_RANDOM = np.random.default_rng(5)
_Y = np.arange(17) % 3
DATA = mq.Dataset(
    _RANDOM.normal(size=(17, 5)) + _Y[:, None] + 2,
    _Y,
    _RANDOM.uniform(0.5, 2, 17),
    extra={"cost": _RANDOM.uniform(0.5, 2, (17, 3))},
)
RESPELLED = [
    *(
        (crammer_singer, getattr(spellings, name))
        for name in ("shared_slack", "own_score_outside", "from_features")
    ),
    (crammer_singer, spellings.largest_hinge),
    (crammer_singer, classes.slack_column),
    (weston_watkins, spellings.slack_for_each),
    (weston_watkins, spellings.masked_hinges),
]
PRIMALS = [
    *(crammer_singer, weston_watkins, *(primal for _, primal in RESPELLED)),
    *(spellings.penalised_b, spellings.ordinal, spellings.squared_hinges, spellings.one_against_the_rest),
    *(classes.lee_lin_wahba, classes.planes_add_to_zero, classes.cost_matrix, classes.costs_of_each_row),
    *(classes.class_prices, classes.masked_squares, classes.indexed, classes.squared_errors),
]


def optimum(formulation):
    return formulation.problem(DATA).solve(cp.CLARABEL)


@pytest.mark.parametrize("primal", PRIMALS, ids=str)
def test_the_derived_dual_has_the_optimum_and_the_planes_of_the_primal(primal):
    derivation = mq.derive(primal, data=DATA)
    assert "sum_c" in str(derivation) and r"\sum_{c}" in derivation.to_latex()
    for intercept in (True, False):
        given, dual = primal(intercept=intercept), derivation.dual(intercept=intercept)
        one, other = (mq.solve(each, DATA, backend="clarabel") for each in (given, dual))
        assert optimum(dual) == pytest.approx(optimum(given), rel=1e-6)
        assert other.w == pytest.approx(one.w, abs=1e-3)
        # b need not be unique, so it is held fixed in the primal, which must keep its optimum.
        problem = given.problem(DATA)
        held = [cp.abs(b - other.b) <= 1e-4 for b in problem.variables() if b.name() == "b"]
        assert len(held) == intercept
        fixed = cp.Problem(problem.objective, problem.constraints + held)
        assert fixed.solve(cp.CLARABEL) == pytest.approx(optimum(given), rel=1e-5)


def test_the_dual_takes_a_kernel_and_other_costs():
    options = {"C": 3, "cost": [[0, 2, 1], [1, 0, 4], [2, 2, 0]], "kernel": "rbf"}
    families = classes.cost_matrix, mq.derive(classes.cost_matrix).dual
    one, other = (mq.solve(family(**options), DATA, backend="clarabel") for family in families)
    assert other.decision_function(DATA.X) == pytest.approx(one.decision_function(DATA.X), abs=1e-3)


@pytest.mark.parametrize(
    "primal", [classes.lee_lin_wahba, classes.cost_matrix, spellings.squared_hinges], ids=str
)
def test_a_derived_dual_is_proved(primal):
    assert compare(primal, mq.derive(primal).dual) == (True, [])


def test_crammer_and_singers_dual_reads_as_in_the_paper():
    text = str(mq.derive(crammer_singer, weights=False))
    for line in [
        "f_{y_i}(x_i) - f_c(x_i) >= [c != y_i] - xi_i",
        "sum_i alpha_{i,y_i} - (1/2) sum_c sum_i sum_j alpha_ic alpha_jc K(x_i, x_j)",
        "alpha_ic <= C [c = y_i]   for all i and c",
        "sum_c alpha_ic = 0",
        "f_c(x) = sum_i alpha_ic K(x_i, x) + b_c",
    ]:
        assert line in text


def test_a_dual_never_has_a_classifier_that_the_primal_lacks():
    assert "m.no_classifier" in mq.derive(classes.subtracted_b).source


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *RESPELLED,
        *((crammer_singer, dual) for dual in (crammer_singer_dual, spellings.simplex_dual)),
        *((weston_watkins, dual) for dual in (weston_watkins_dual, spellings.boxed_dual)),
    ],
    ids=str,
)
def test_one_problem_is_proved(one, other):
    assert compare(one, other) == (True, [])


@pytest.mark.parametrize(
    ("primal", "slip", "words"),
    [
        (crammer_singer, "cap", "the cap on alpha is C [c = y_i] weights / n, and should be"),
        (crammer_singer, "two", "/ (k - 1), and should be"),  # which is right for three classes
        (crammer_singer, "every class", "the cap on alpha is C weights, and should be C [c = y_i] weights"),
        (crammer_singer, "floor", "alpha >= 0 should not be there"),
        (weston_watkins, "cap over k", "the floor on alpha is -C weights / k, and should be -C weights"),
        (weston_watkins, "sign", "alpha <= 0 is missing"),
        *(
            (primal, slip, words)
            for primal in (crammer_singer, weston_watkins)
            for slip, words in {
                "row sums": "each row should add up to 0",
                "balance": "is missing; it comes from the free b",
                "gain": "the linear term in alpha is",
                "negated": "has the wrong sign",
                "half": "lacks its 1/2",
            }.items()
        ),
    ],
    ids=str,
)
def test_a_slip_is_named(primal, slip, words):
    proved, differences = compare(primal, classes.slipped(primal.name, slip))
    assert not proved and words in differences[0]


def test_the_same_optimum_with_another_classifier_is_not_proved():
    assert compare(classes.negated_scores, crammer_singer_dual) == (False, ["w is negated"])
    assert not compare(classes.subtracted_b, crammer_singer_dual)[0]


def varied_primal(level, loss):
    @many
    def primal(m, C=1.0):
        short = {"rivals": 1 - m.indicator, "all": 1, "own": m.indicator}[level] - m.margins
        hinges = cp.multiply(1 - m.indicator, cp.pos(short)) if loss == "masked" else cp.pos(short)
        each = cp.max(short, axis=1) if loss == "max" else cp.sum(hinges, axis=1)
        return minimise(m, C * m.weights @ each)

    return primal


def varied_dual(gain, floor, cap, budget):
    @many
    def dual(m, C=1.0):
        p, price = cp.Variable((m.n, m.k)), C * m.weights
        masks = {"rivals": 1 - m.indicator, "all": 1, "own": m.indicator}
        a = cp.multiply(m.indicator, cp.sum(p, axis=1, keepdims=True)) - p
        limits = [cp.multiply(masks[floor], p) >= 0, *m.balanced(a)]
        limits += [p <= price[:, None] * masks[cap]] if cap else []
        limits += {"<=": [cp.sum(p, axis=1) <= price], "==": [cp.sum(p, axis=1) == price], "": []}[budget]
        return cp.Problem(cp.Maximize(cp.sum(cp.multiply(masks[gain], p)) - m.gram_form(a) / 2), limits)

    return dual


def varied_pairs():
    masks = ["rivals", "all", "own"]
    primals = itertools.product(masks, ["max", "sum", "masked"])
    duals = itertools.product(masks, ["rivals", "all"], ["rivals", "all", ""], ["<=", "==", ""])
    return list(itertools.product(primals, duals))


def test_what_is_proved_has_one_optimum():
    """The pairs differ in what they do at a row's own class, which is where a proof could go wrong."""
    near = [(one, other) for one, other in varied_pairs() if one[0] == "rivals" and other[0] != "own"]
    proofs = 0
    for one, other in random.Random(0).sample(near, 30):
        primal, dual = varied_primal(*one), varied_dual(*other)
        if compare(primal, dual)[0]:
            proofs += 1
            assert optimum(dual(C=0.1)) == pytest.approx(optimum(primal(C=0.1)), rel=1e-6), (one, other)
    assert proofs >= 2


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (crammer_singer_dual, "it is a dual for many classes"),
        (spellings.slack_by_class, "Write a loop over the classes as one table"),
        (spellings.softmax, "log_sum_exp.* is not a loss"),
        (many(lambda m: minimise(m, cp.sum(cp.pos(1 - m.margins[:, 0])))), "takes some entries of a table"),
        (many(lambda m: minimise(m, cp.norm(cp.pos(1 - m.margins), "fro"))), "that is not squared"),
        (many(lambda m: minimise(m, cp.sum(cp.max(1 - m.margins, axis=0)))), "is not a loss or a norm"),
    ],
)
def test_what_is_not_handled_is_refused(declared, words):
    with pytest.raises(mq.InputError, match=words):
        mq.derive(declared)


def test_the_command_line_takes_the_shape_of_side_data_from_a_file(tmp_path, capsys):
    table = np.column_stack([DATA.X, DATA.extra["cost"], DATA.y])
    np.savetxt(tmp_path / "rows.csv", table, "%g", ",", header="a,b,c,d,e,p,q,r,label", comments="")
    command = ["derive", f"{classes.__file__}:costs_of_each_row"]

    def run(*options):
        with pytest.raises(SystemExit) as stopped:
            main([*command, *options])
        return stopped.value.code or 0, capsys.readouterr()

    status, shown = run("--data", str(tmp_path / "rows.csv"), "--extra", "cost=p,q,r", "--json")
    assert status == 0 and "m.extra['cost']" in json.loads(shown.out)["source"]
    status, shown = run()
    assert status == 2 and "to show its shape" in shown.err
    status, shown = run("--extra", "cost=p,q,r")
    assert status == 2 and "Name one with --data" in shown.err
