import copy
import json
import math
import pickle
import subprocess
import sys
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp import formulations as catalogue
from marginqp.certify.exact import checker
from marginqp.formulations import hulls, l1, nu_svm, nu_svm_dual, pinball
from tests.certify.exact.programs import outside_value, random_problem, unsolved
from tests.support import STORED
from tests.support.cases import case_data

VERSION_2 = STORED / "proof-v2.json"
TEXTBOOK = case_data("textbook")
Y = np.resize([-1, 1], 16)
CLOUD = mq.Dataset(
    np.round(np.random.default_rng(0).normal(size=(16, 2)) + 0.4 * Y[:, None], 1),
    Y,
    np.resize([1, 2, 0.5, 0, 3], 16),
)


def proved(formulation, data=TEXTBOOK, **options):
    proof = mq.prove(mq.solve(formulation, data), **options)
    assert mq.recheck(json.loads(json.dumps(proof.to_dict())), data).passed
    return proof


@pytest.mark.parametrize("seed", range(100))
def test_a_random_program_has_the_outside_solvers_optimum(seed):
    formulation, data = random_problem(seed)
    proof, value = mq.prove(unsolved(formulation, data)), outside_value(formulation, data)
    assert proof.exact and proof.lower == proof.upper and mq.recheck(proof, data).passed
    assert value is None or float(proof.lower) == pytest.approx(value, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", range(100, 130))
def test_a_random_program_needs_no_hint(seed, monkeypatch):
    formulation, data = random_problem(seed)
    optimum = mq.prove(unsolved(formulation, data)).lower
    enclosure = mq.prove(unsolved(formulation, data), exact=False)
    assert enclosure.lower <= optimum <= enclosure.upper and mq.recheck(enclosure, data).passed
    monkeypatch.setattr("marginqp.certify.exact.general.hints.RoundedProgram.solved", lambda *_: None)
    assert mq.prove(unsolved(formulation, data), exact=True).lower == optimum


@pytest.mark.parametrize(
    "name",
    ["elastic_net", "huber_hinge", "hulls", "l1", "least_squares", "nu_svm", "pinball", "squared_hinge"],
)
def test_a_primal_and_its_dual_are_equal_to_the_last_digit(name):
    solution = mq.solve(getattr(catalogue, name)(), CLOUD)
    primal, dual = mq.prove(solution), proved(getattr(catalogue, f"{name}_dual")(), CLOUD)
    assert primal.status == dual.status == "optimal" and primal.lower == dual.upper
    assert float(primal.lower) == pytest.approx(solution.objective, rel=1e-7, abs=1e-9)
    if name != "l1":
        assert primal.w == dual.w and np.array(primal.w, float) == pytest.approx(solution.w, abs=1e-4)


@pytest.mark.parametrize("seed", range(32))
def test_both_sides_agree_on_extreme_data(seed):
    random = np.random.default_rng(seed)
    name, n = ("elastic_net", "huber_hinge", "l1", "pinball")[seed % 4], random.integers(3, 14)
    X = random.integers(-3, 4, (n, 2)) * random.choice([1e-8, 0.1, 1e8]) + random.choice([0, 1e9])
    data = mq.Dataset(X, np.resize([-1, 1], n), [1, 1, *random.choice([1, 0, 0.3, 1e-9, 1e9], n - 2)])
    options = {"C": float(random.choice([1e-8, 0.1, 1e10])), "intercept": random.random() < 0.8}
    primal, dual = (
        mq.prove(unsolved(getattr(catalogue, each)(**options), data)) for each in (name, f"{name}_dual")
    )
    assert primal.lower == primal.upper == dual.lower == dual.upper
    assert mq.recheck(primal, data) and mq.recheck(dual, data)


def test_the_shape_decides_and_not_the_name():
    @mq.formulation
    def own(m, price=1.0):
        b = cp.Variable()
        return cp.Problem(
            cp.Maximize(5 - cp.sum_squares(m.w) - price * cp.sum(cp.pos(1 - cp.multiply(m.y, m.X @ m.w - b))))
        )

    @mq.formulation
    def soft_margin(m):
        return cp.Problem(cp.Minimize(3 * cp.norm(m.w)), [m.margins >= 1])

    ours, theirs = proved(own(0.6)), proved(catalogue.soft_margin(C=0.3))
    assert (ours.w, ours.b, ours.lower) == (theirs.w, theirs.b, 5 - 2 * theirs.lower)
    assert ours.to_dict()["problem"]["C"] == "3/10"
    length = proved(soft_margin())
    assert length.w == (-2, 2) and length.lower**2 < 72 < length.upper**2 and "sqrt(72)" in str(length)


def test_variables_and_the_interval_of_b():
    proof = proved(nu_svm(nu=0.3))
    rho = proof.variables["rho"]
    losses = sum(max(0, rho - m) for m in proof.margins)
    assert proof.lower == proof.squared_norm / 2 - Fraction(3, 10) * rho + losses / Fraction(7)
    dual = proved(nu_svm_dual(nu=0.3))
    assert tuple(dual.variables["alpha"]) == dual.alpha and sum(dual.alpha) == Fraction(3, 10)
    flat = proved(pinball(C=0.125, tau=0.5), mq.Dataset([[-1], [1]], [-1, 1]))
    assert (flat.w, flat.b, flat.b_interval) == ((0.25,), 0, (-0.75, 0.75))
    assert flat.separable and pickle.loads(pickle.dumps(flat)).b == 0


def test_the_edge_of_feasibility():
    data = mq.Dataset(np.arange(6.0)[:, None], [1, -1, -1, 1, -1, -1])
    assert proved(nu_svm(nu=Fraction(2, 3)), data).status == "optimal"
    primal, dual = (proved(family(nu=0.6666666667), data) for family in (nu_svm, nu_svm_dual))
    assert (primal.status, dual.status) == ("unbounded", "infeasible")
    assert primal.upper == dual.upper == -math.inf and primal.w is None
    assert proved(hulls(mu=0.4999999999), data).status == "infeasible"


@mq.formulation
def smooth(m, kind, floor=None):
    s = 1 - m.margins
    loss = {
        "exp": cp.exp(s),
        "logistic": cp.logistic(2 * s),
        "cube": cp.pos(s) ** 3,
        "both": cp.exp(s) + cp.pos(s),
    }[kind]
    constraints = [] if floor is None else [m.margins[0] >= floor]
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) + m.weights @ loss), constraints)


@mq.formulation
def entropy_dual(m, paired):
    a, cap = m.alpha, 2 * m.weights
    gain = cp.entr(a) + (cp.entr(cap - a) if paired else cp.multiply(np.log(m.weights) + 1, a))
    return cp.Problem(cp.Maximize(cp.sum(gain) - m.gram_form(a) / 2), [a >= 0, *m.balanced(a)])


@pytest.mark.parametrize("kernel", [None, mq.RBF(0.5)], ids=str)
@pytest.mark.parametrize(
    "formulation",
    [
        *map(smooth, ["exp", "logistic", "cube", "both"]),
        smooth("exp", 2),
        entropy_dual(False),
        entropy_dual(True),
        hulls(mu=0.3),
        nu_svm(),
    ],
    ids=str,
)
def test_an_enclosure_holds_the_solvers_value(formulation, kernel):
    formulation = formulation.replace(kernel=kernel)
    proof, problem = proved(formulation, CLOUD), formulation.problem(CLOUD)
    assert proof.lower <= proof.upper and proof.gap < 1e-9
    assert float(proof.lower) == pytest.approx(problem.solve("CLARABEL"), rel=1e-5, abs=1e-7)


def test_a_smooth_enclosure_holds_a_known_value():
    proof = proved(smooth("exp"), mq.Dataset([[1], [1]], [-1, 1]))
    low = 2 * sum(Fraction(1, math.factorial(k)) for k in range(60))
    assert proof.lower <= low and low + Fraction(1, 10**70) <= proof.upper


def alterations(saved):
    """The proof with one number of its evidence, its claims or its terms' levels changed."""
    sides = [saved.get(name, {}) for name in ("point", "primal_ray")]
    paths = [(name, key) for name in ("multipliers", "dual_ray") for key in saved.get(name, ())]
    paths += [
        (name, part, key)
        for name, side in zip(("point", "primal_ray"), sides, strict=True)
        for part in side
        for key in side[part]
    ]
    for *path, key in paths:
        altered = vector = copy.deepcopy(saved)
        for name in path:
            vector = vector[name]
        vector[key] = str(Fraction(vector[key]) + 7)
        yield altered
    yield saved | {"lower": str(Fraction(saved["upper"]) + Fraction(1, 10**30))}
    yield saved | {"upper": str(Fraction(saved["lower"]) - Fraction(1, 10**30))}
    yield saved | {"decimal": False}
    yield saved | {"hull_weights": {}}
    yield saved | {"dual_ray": saved["multipliers"], "lower": "inf", "upper": "inf"}
    yield saved | {"primal_ray": saved["point"], "lower": "-inf", "upper": "-inf"}
    for change in ({"scale": "-1"}, {"constant": "1"}, {"penalised": not saved["problem"]["penalised"]}):
        yield saved | {"problem": saved["problem"] | change}


@pytest.mark.parametrize(
    "formulation",
    [
        l1(),
        nu_svm(0.8),
        catalogue.huber_hinge_dual(kernel=mq.Polynomial(2)),
        pinball(kernel=mq.RBF(1)),
        smooth("exp"),
    ],
    ids=str,
)
def test_an_altered_proof_is_rejected(formulation):
    saved = proved(formulation, CLOUD).to_dict()
    altered = [each for each in alterations(saved) if saved["exact"] or each["decimal"]]
    assert [mq.recheck(each, CLOUD).passed for each in altered] == [False] * len(altered)
    X = CLOUD.X.copy()
    X[3, 1] += 0.1
    assert "other data" in mq.recheck(saved, CLOUD.replace(X=X)).finding


def test_a_ray_holds_only_for_its_own_problem():
    saved = proved(nu_svm(nu=0.9)).to_dict()
    bounded = proved(nu_svm(nu=0.8)).to_dict()["problem"]
    assert saved["upper"] == "-inf" and not mq.recheck(saved | {"problem": bounded}, TEXTBOOK)
    assert not mq.recheck({key: saved[key] for key in saved.keys() - {"point"}}, TEXTBOOK)


def test_limits_are_named():
    proof = proved(l1(), CLOUD, time_limit=1e-9)
    assert not proof.exact and "time limit" in proof.note and proof.gap < 1e-8
    with pytest.raises(mq.TooLargeError, match="time limit"):
        proved(l1(), CLOUD, time_limit=1e-9, exact=True)


@pytest.mark.parametrize(
    ("constraint", "why"),
    [
        (lambda m: cp.sum_squares(m.w) <= 1, "stands in a constraint"),
        (lambda m: cp.SOC(m.b, m.w), "is a cone"),
    ],
)
def test_what_is_no_qp_is_refused(constraint, why):
    @mq.formulation
    def own(m):
        return cp.Problem(cp.Minimize(cp.sum(cp.pos(1 - m.margins))), [constraint(m)])

    with pytest.raises(mq.InputError, match=why):
        mq.prove(unsolved(own(), TEXTBOOK))


def test_the_stored_proof_holds_alone(tmp_path):
    (tmp_path / "data.csv").write_text("0.1,2.5,1\n1.5,3,1\n2,2.2,1\n0.5,0.5,-1\n2.5,1/3,-1\n1.2,1.1,-1\n")
    command = [sys.executable, "-E", "-S", checker.__file__, VERSION_2, tmp_path / "data.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "on decimals" in done.stdout
    X = [[0.1, 2.5], [1.5, 3], [2, 2.2], [0.5, 0.5], [2.5, Fraction(1, 3)], [1.2, 1.1]]
    data = mq.Dataset(X, [1, 1, 1, -1, -1, -1])
    assert mq.recheck(VERSION_2, data) and not mq.recheck(VERSION_2, mq.Dataset(data.X, data.y))
