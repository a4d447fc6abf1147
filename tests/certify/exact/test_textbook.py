import json
import math
import pickle
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import marginqp as mq
from marginqp.certify.exact import checker, spaces
from marginqp.certify.exact.arithmetic import as_integers, fraction, rational, root_bounds
from marginqp.formulations import dual, hard_margin, hinge, logistic, maximin, robust, soft_margin
from tests.certify.exact.programs import unsolved
from tests.support import STORED
from tests.support.cases import CASES, case_data, case_formulations, data_file
from tests.support.generators import blobs

VERSION_1 = STORED / "proof-v1.json"
TEXTBOOK = "3,4,1\n2,2,1\n4,4,1\n1,4,1\n2,1,-1\n4,3,-1\n4,1,-1\n"
XOR = mq.Dataset([[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1])


def proved(formulation, data, **options):
    return mq.prove(mq.solve(formulation, data), **options)


def assert_kkt(proof, data, C, intercept=True):
    X = np.array([[Fraction(value) for value in row] for row in data.X.tolist()])
    y, alpha, w = data.y.astype(int).astype(object), np.array(proof.alpha), np.array(proof.w)
    assert list((alpha * y) @ X) == list(w)
    assert alpha @ y == 0 if intercept else proof.b == 0
    for b in proof.b_interval:
        for a, m, weight in zip(alpha, y * (X @ w + b), data.weights.tolist(), strict=True):
            cap = (C if math.isinf(C) else Fraction(C) * Fraction(weight)) if weight else 0
            assert 0 <= a <= cap
            assert (a == 0 or m <= 1) and (a == cap or m >= 1)


@pytest.mark.parametrize("name", CASES)
def test_every_case_is_proved_exactly(name):
    case, data = CASES[name], case_data(name)
    for formulation, objective in case_formulations(name):
        proof = proved(formulation, data)
        assert proof.exact
        if case["status"] == "not_separable":
            assert proof.separable is False and proof.w is None
            assert proof.lower == proof.upper == (0 if formulation.name == "maximin" else math.inf)
            continue
        assert isinstance(proof.lower, Fraction) and proof.gap < 1e-30
        assert float(proof.lower) == pytest.approx(objective, rel=1e-11, abs=0)
        assert np.linalg.norm(np.array(proof.w, float) - case["w"]) <= 1e-9 * np.linalg.norm(case["w"])
        assert list(map(float, proof.b_interval)) == pytest.approx(case["b_interval"], rel=1e-9, abs=1e-12)
    assert mq.recheck(proof.to_dict(), data).passed


def test_the_textbook_case_prints_its_plane():
    proof = proved(maximin(), case_data("textbook"))
    assert "w = (-2, 2), b = 1, margin 1/sqrt(8)" in str(proof)
    assert (proof.w, proof.b, proof.separable) == ((-2, 2), 1, True)
    assert proof.lower**2 < Fraction(1, 8) < proof.upper**2
    assert pickle.loads(pickle.dumps(proof)).w == (-2, 2)


def test_a_hair_of_a_margin_is_enclosed():
    proof = proved(hard_margin(), case_data("cancer-raw-hard"))
    low, high = proof.margin_bounds
    assert proof.separable and 0 <= high - low < low / 10**12
    assert float(low) == pytest.approx((2 * CASES["cancer-raw-hard"]["objective"]) ** -0.5, rel=1e-12)


@st.composite
def extreme_problems(draw):
    n, d = draw(st.integers(2, 12)), draw(st.integers(1, 3))
    X = np.array(draw(st.lists(st.integers(-3, 3), min_size=n * d, max_size=n * d))).reshape(n, d)
    X = X * draw(st.sampled_from([1e-8, 0.1, 1.0, 1e8])) + draw(st.sampled_from([0.0, 1e9]))
    y = [-1, 1, *draw(st.lists(st.sampled_from([-1, 1]), min_size=n - 2, max_size=n - 2))]
    weights = [1, 0.3, *draw(st.lists(st.sampled_from([1, 0, 1e-9, 1e9]), min_size=n - 2, max_size=n - 2))]
    C = draw(st.sampled_from([1e-8, 0.1, 1.0, 1e10, math.inf]))
    return mq.Dataset(X, y, weights), C, draw(st.booleans())


@settings(max_examples=200)
@given(extreme_problems())
def test_small_problems_are_solved_exactly_from_nothing(problem):
    data, C, intercept = problem
    proof = mq.prove(unsolved(dual(C=C, intercept=intercept), data), decimal=False)
    assert proof.exact and proof.lower == proof.upper
    assert mq.recheck(proof, data).passed
    if proof.hull_weights is None:
        assert_kkt(proof, data, C, intercept)
    else:
        signed = [weight * int(y) for weight, y in zip(proof.hull_weights, data.y, strict=True)]
        assert math.isinf(C) and min(proof.hull_weights) >= 0 and sum(proof.hull_weights) == 1 + intercept
        assert all(sum(map(lambda c, x: c * Fraction(x), signed, column)) == 0 for column in data.X.T)


@given(extreme_problems(), st.integers(0, 1000), st.sampled_from([None, False]))
def test_any_answer_gives_true_bounds(problem, seed, exact):
    data, C, intercept = problem
    nothing, random = unsolved(dual(C=C, intercept=intercept), data), np.random.default_rng(seed)
    optimum = mq.prove(nothing).lower
    # A forged certificate makes the wild point the start of the pivots too.
    forged = mq.Certificate(1.0, 1.0, {})
    wild = replace(
        nothing, w=random.normal(size=data.d), alpha=random.normal(size=data.n), certificate=forged
    )
    proof = mq.prove(wild, exact=exact)
    assert proof.lower <= optimum <= proof.upper
    assert exact is False or proof.exact
    assert mq.recheck(proof, data).passed


def test_a_poor_solution_gives_wide_bounds():
    data = blobs(250, 3, apart=0.5)
    optimum = proved(soft_margin(), data).lower
    poor = mq.audit(soft_margin(), data, w=[3, -1, 0], b=2, alpha=np.full(250, 0.01)).solution
    proof = mq.prove(poor)
    assert proof.lower < optimum < proof.upper and proof.gap > 0.1
    assert not proof.exact and proof.w is None and "200 rows" in proof.note
    assert mq.prove(poor, exact=True).lower == optimum
    assert mq.prove(replace(poor, w=np.full(3, np.nan), alpha=np.full(250, np.inf))).upper > optimum


def test_parameters_are_taken_exactly():
    data = mq.Dataset([[0.0], [1.0]], [-1, 1], [0.1, 0.1])
    cap = Fraction(0.3) * Fraction(0.1)
    assert cap != Fraction(0.3 * 0.1)
    assert proved(soft_margin(C=0.3), data, decimal=False).alpha == (cap, cap)
    by_lambda, cap = proved(hinge(lam=0.7), data, decimal=False), Fraction(0.1) / (2 * Fraction(0.7))
    assert by_lambda.alpha == (cap, cap)
    assert by_lambda.lower == 2 * Fraction(0.7) * (2 * cap - cap**2 / 2)


@pytest.mark.parametrize(("height", "separable"), [(5e-324, True), (0.0, False), (-5e-324, False)])
def test_separability_turns_on_the_last_bit(height, separable):
    data = mq.Dataset([[-1, 0], [1, 0], [0, -1], [0, height]], [-1, -1, -1, 1])
    for formulation in (hard_margin(), soft_margin()):
        assert mq.prove(unsolved(formulation, data)).separable is separable


def test_a_common_point_is_given():
    proof = proved(hard_margin(), case_data("xor"))
    assert proof.hull_weights == (Fraction(1, 2),) * 4 and proof.common_point == (Fraction(1, 2),) * 2
    assert "(1/2, 1/2)" in str(proof)


@pytest.mark.parametrize(("apart", "separable"), [(0.3, False), (3.0, True)])
def test_larger_data_is_decided_without_a_solution(apart, separable):
    proof = mq.prove(unsolved(hard_margin(), blobs(600, 8, apart)))
    assert proof.exact and proof.separable is separable


def test_the_polynomial_kernel_is_exact():
    proof = proved(dual(C=math.inf, kernel=mq.Polynomial(2)), XOR)
    assert (proof.lower, proof.upper, proof.alpha) == (Fraction(1, 4), Fraction(1, 4), (Fraction(1, 8),) * 4)
    assert proof.w is None and proof.separable
    assert proved(hard_margin(kernel=mq.Polynomial(1)), XOR).separable is False


def exp_bounds(x):
    """exp(-x) for 0 < x <= 1 lies between consecutive partial sums of its series."""
    return sorted(sum((-x) ** k / math.factorial(k) for k in range(terms)) for terms in (60, 61))


def test_rbf_encloses_a_known_value():
    proof = proved(hard_margin(kernel=mq.RBF(0.5)), mq.Dataset([[0], [1]], [-1, 1]))
    low, high = (1 / (1 - value) for value in exp_bounds(Fraction(1, 2)))
    assert proof.lower <= low and high <= proof.upper
    assert proof.gap < 1e-12 and not proof.exact and proof.separable
    assert proved(hard_margin(kernel="rbf"), case_data("contradiction-hard")).separable is False


def test_logistic_encloses_a_known_value():
    proof = proved(logistic(C=1), mq.Dataset([[1], [1]], [-1, 1]))
    log_two = sum(Fraction(1, k * 2**k) for k in range(1, 300))
    assert proof.lower <= 2 * log_two and 2 * log_two + Fraction(1, 2**290) <= proof.upper
    assert proof.gap < 1e-12


@pytest.mark.parametrize("formulation", [logistic(), logistic(kernel="rbf"), dual(kernel="rbf")], ids=str)
def test_ball_bounds_from_a_poor_solution_contain_the_good_ones(formulation):
    solution = mq.solve(formulation, blobs(30, 2, apart=0.5))
    good = mq.prove(solution)
    poor = mq.prove(replace(solution, alpha=solution.alpha[::-1] * 3, w=None, b=5.0), exact=False)
    assert good.gap < 1e-8 and poor.gap > 0.01
    assert poor.lower <= good.lower <= good.upper <= poor.upper
    assert float(good.lower) == pytest.approx(solution.objective, rel=1e-8)


@pytest.mark.parametrize(
    ("name", "formulation", "value"),
    [
        ("heart_scale", soft_margin(), 92.47337462),
        ("heart_scale", dual(kernel=mq.RBF(1 / 13)), 100.877286),
        ("heart_scale", logistic(), 94.65522422),
    ],
    ids=str,
)
def test_public_data(name, formulation, value):
    proof = proved(formulation, mq.read(data_file(name)))
    assert proof.gap < 1e-8 and float(proof.lower) == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("kernel", [None, mq.Polynomial(2)])
def test_sparse_and_dense_data_give_one_proof(kernel):
    X, y = sp.random_array((36, 300), density=0.01, rng=0), np.resize([0, 1], 36)
    sparse, dense = (mq.prove(unsolved(dual(kernel=kernel), mq.Dataset(M, y))) for M in (X, X.toarray()))
    assert sparse.exact and sparse.to_dict() == dense.to_dict()
    assert mq.recheck(sparse, mq.Dataset(X.toarray(), y)).passed


def test_what_cannot_be_proved_is_refused():
    with pytest.raises(mq.InputError, match="not linear or quadratic"):
        proved(robust(), XOR)
    with pytest.raises(mq.InputError, match="True, False or None"):
        proved(dual(), XOR, decimal="yes")
    with pytest.raises(mq.InputError, match="exactly positive semidefinite"):
        proved(dual(kernel=np.eye(4)), XOR)
    with pytest.raises(mq.InputError, match="not a fraction"):
        proved(logistic(), XOR, exact=True)
    with pytest.raises(mq.InputError, match=r"result of mq\.solve"):
        mq.prove(XOR)


def test_limits_are_named(monkeypatch):
    data = blobs(40, 3, apart=0.5)
    proof = proved(soft_margin(), data, time_limit=1e-9)
    assert not proof.exact and "time limit" in proof.note and proof.gap < 1e-8
    monkeypatch.setattr("marginqp.certify.exact.pivots.MAX_WORK", 10**5)
    with pytest.raises(mq.TooLargeError, match="the limit for this data is"):
        proved(soft_margin(), data, exact=True)
    monkeypatch.setattr(spaces, "MAX_KERNEL_ENTRIES", 100)
    with pytest.raises(mq.TooLargeError, match="is 100"):
        proved(dual(kernel="rbf"), data)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=6))
def test_floats_become_integers_exactly(values):
    integers, unit = as_integers(np.array(values))
    assert [fraction(unit) * whole for whole in integers] == list(map(Fraction, values))


@given(st.fractions(min_value=Fraction(1, 10**40), max_value=10**40))
def test_roots_are_enclosed(square):
    low, high = map(fraction, root_bounds(rational(square)))
    assert low**2 <= square <= high**2 and high - low <= low / 10**37


def alterations(saved):
    """The proof with one number of its points, or one bound, nudged so that it cannot hold."""
    nudge = Fraction(1, 10**9)
    for name in {"alpha", "w", "coefficients", "hull_weights"} & saved.keys():
        for key in saved[name]:
            for change in (nudge, -nudge):
                yield saved | {name: saved[name] | {key: str(Fraction(saved[name][key]) + change)}}
    for name, change in (("b", nudge), ("b", -nudge), ("lower", nudge), ("upper", -nudge)):
        if name in saved:
            yield saved | {name: str(Fraction(saved[name]) + change)}


@pytest.mark.parametrize(
    ("formulation", "data"),
    [
        (hard_margin(), case_data("textbook")),
        (maximin(), case_data("textbook")),
        (hinge(lam=0.25), case_data("weights-are-repeats")),
        (soft_margin(C=3, intercept=False), case_data("textbook")),
        (hard_margin(), case_data("sandwich")),
        (dual(C=5, kernel=mq.Polynomial(2)), XOR),
        (dual(C=5, kernel=mq.RBF(1)), XOR),
        (hard_margin(kernel="rbf"), case_data("contradiction-hard")),
    ],
    ids=str,
)
def test_an_altered_proof_is_rejected(formulation, data):
    saved = proved(formulation, data).to_dict()
    assert mq.recheck(saved, data).passed
    assert [mq.recheck(altered, data).passed for altered in alterations(saved)].count(True) == 0
    for cell in np.ndindex(data.X.shape):
        X = data.X.copy()
        X[cell] = np.nextafter(X[cell], math.inf)
        assert "other data" in mq.recheck(saved, mq.Dataset(X, data.y, data.weights)).finding
    for other in (mq.Dataset(data.X, -data.y, data.weights), mq.Dataset(data.X, data.y, 2 * data.weights)):
        assert "other data" in mq.recheck(saved, other).finding


@pytest.mark.parametrize(
    "change",
    [
        {"C": "2"},
        {"C": "1/2"},
        {"C": "inf"},
        {"C": "-1"},
        {"scale": "2"},
        {"intercept": False},
        {"maximin": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("formulation", [soft_margin(), logistic()], ids=str)
def test_a_proof_of_another_problem_is_rejected(formulation, change):
    data = case_data("weights-are-repeats")
    saved = proved(formulation, data).to_dict()
    assert not mq.recheck(saved | {"problem": saved["problem"] | change}, data).passed


def test_an_enclosure_cannot_pass_as_exact():
    data = blobs(20, 2, apart=0.5)
    saved = proved(soft_margin(), data, exact=False).to_dict()
    assert mq.recheck(saved, data).passed
    assert "not exact" in mq.recheck(saved | {"exact": True}, data).finding


@pytest.mark.parametrize(
    "damage", [{"alpha": {"99": "1"}}, {"b": "1e999999999"}, {"b": "1/0"}, {"w": 3}, {"b": 1}]
)
def test_a_damaged_proof_is_rejected(damage):
    assert not mq.recheck(json.loads(VERSION_1.read_text()) | damage, case_data("textbook")).passed


def test_the_stored_proof_opens_and_a_later_version_is_refused():
    assert mq.recheck(VERSION_1, case_data("textbook")).passed
    later = json.loads(VERSION_1.read_text()) | {"version": 3}
    with pytest.raises(mq.InputError, match="Upgrade"):
        mq.recheck(later, case_data("textbook"))


def test_fractions_longer_than_python_prints(tmp_path):
    random = np.random.default_rng(0)
    data = mq.Dataset(np.where(np.eye(14), 1e-300, random.normal(size=(14, 14))), np.resize([0, 1], 14))
    proof = proved(hard_margin(), data)
    assert proof.exact and proof.lower.denominator > 10**4300
    proof.save(tmp_path / "proof.json")
    assert mq.recheck(tmp_path / "proof.json", data).passed and "~" in str(proof) + repr(proof)


def test_the_checker_runs_alone(tmp_path):
    def run(text, *more):
        (tmp_path / "data").write_text(text)
        # Without site-packages, and from its own folder, where no module may shadow the standard library.
        command = [sys.executable, "-E", "-S", checker.__file__, VERSION_1, tmp_path / "data", *more]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    libsvm = "".join(f"{y} 1:{a} 2:{b}\n" for a, b, y in (line.split(",") for line in TEXTBOOK.split()))
    for text in (TEXTBOOK, libsvm):
        code, said = run(text)
        assert code == 0 and "4 <= optimum <= 4" in said
    (tmp_path / "weights").write_text("2\n" * 7)
    for code, said in (run(TEXTBOOK.replace("3,4", "3,5")), run(TEXTBOOK, tmp_path / "weights")):
        assert code == 1 and "other data" in said


def test_the_command_line(cli, tmp_path):
    file, other, saved = tmp_path / "data.csv", tmp_path / "other.csv", tmp_path / "proof.json"
    file.write_text(TEXTBOOK)
    other.write_text(TEXTBOOK.replace("3,4", "3,5"))
    assert "w = (-2, 2), b = 1, margin 1/sqrt(8)" in cli("solve", file, "-f", "hard_margin", "--prove").out
    run = cli("solve", file, "-f", "hard_margin", "--save-proof", saved, "--json")
    assert run.code == 0 and run.json["proof"] == json.loads(saved.read_text())
    assert cli("recheck", saved, file, "--json").json["passed"]
    assert cli("recheck", saved, other).code == 1
    assert cli("recheck", file, file).code == 2
    assert cli("solve", file, "--save-proof", other).code == 2 and other.read_text().startswith("3,5")
    assert cli("solve", file, "-f", "robust", "--prove").code == 2
