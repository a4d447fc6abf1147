"""Attributes and atoms are read as CVXPY evaluates them, or refused."""

from fractions import Fraction

import cvxpy as cp
import highspy
import numpy as np
import pytest
from flint import fmpq, fmpq_mat

import marginqp as mq
from marginqp.declare import internals
from marginqp.declare.conic import affine
from marginqp.declare.conic.definitions import require_right_definitions
from tests.support import problems

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(approximated|dimension greater than 2|sparse CVXPY|value_sparse)"
)
TARGET = np.sin(np.arange(24.0) ** 2)


def nearest(variable):
    return cp.Problem(cp.Minimize(cp.sum_squares(variable - TARGET[: variable.size].reshape(variable.shape))))


def written_optimum(problem, path):
    mq.write_mps(problem, path)
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(path))
    highs.run()
    return highs.getObjectiveValue()


def test_a_pattern_given_as_a_list(tmp_path):
    X = cp.Variable((3, 3), sparsity=[(0, 1, 2), (0, 1, 2)])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X - 1)))
    assert mq.dualize(problem).solve("CLARABEL") == pytest.approx(6)
    assert written_optimum(problem, tmp_path / "a.mps") == pytest.approx(6)

    @mq.formulation
    def with_pattern(m):
        return cp.Problem(problem.objective + cp.Minimize(cp.norm1(m.w)), [m.margins >= 1])

    assert mq.solve(with_pattern, mq.Dataset([[-1], [1]], [0, 1])).objective == pytest.approx(7)


@pytest.mark.parametrize(
    ("shape", "attribute"),
    [
        ((3, 3), {"sparsity": [(0, 2), (1, 0)]}),
        ((2, 3, 2), {"sparsity": ([0, 1], [2, 0], [1, 1])}),
        ((3, 3), {"diag": True}),
        ((3, 3), {"symmetric": True}),
        ((2, 2, 2), {"symmetric": True}),
        ((2, 3, 3), {"PSD": True}),
        ((3, 3), {"NSD": True}),
        ((2, 3, 2), {"nonpos": True}),
        ((2, 3), {"bounds": [np.array([[-np.inf, 0, 0.1]] * 2), 0.2]}),
    ],
    ids=str,
)
def test_each_attribute(shape, attribute, tmp_path):
    problem = nearest(cp.Variable(shape, **attribute))
    optimum = problem.solve("CLARABEL")
    assert mq.kkt(problem).passed
    assert mq.dualize(problem).solve("CLARABEL") == pytest.approx(optimum, rel=1e-6)
    if not attribute.keys() & {"PSD", "NSD"}:
        assert written_optimum(problem, tmp_path / "a.mps") == pytest.approx(optimum, rel=1e-6)


def test_an_unknown_attribute_is_refused():
    x = cp.Variable(2, name="x")
    x.attributes["orthogonal"] = True
    with pytest.raises(mq.InputError, match="orthogonal of x"):
        mq.dualize(nearest(x))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    "atom", [lambda x, axis: cp.pnorm(x, 2, axis=axis), cp.max, cp.log_sum_exp, cp.norm1]
)
def test_an_atom_along_an_axis_of_an_array(atom, axis):
    x = cp.Variable((2, 3, 4))
    values = atom(x, axis=axis)
    weights = 1 + np.arange(values.size).reshape(values.shape)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(weights, values))), [x == TARGET.reshape(x.shape)])
    x.value = TARGET.reshape(x.shape)
    assert mq.kkt(problem).passed
    assert mq.dualize(problem).solve("CLARABEL") == pytest.approx(problem.objective.value, rel=1e-6)


def test_the_definitions_of_ordinary_atoms_are_read_rightly():
    v, M, S = cp.Variable(4), cp.Variable((2, 3)), cp.Variable((3, 3), symmetric=True)
    elementwise = [
        cp.abs,
        cp.entr,
        cp.exp,
        cp.huber,
        cp.log,
        cp.log1p,
        cp.logistic,
        cp.pos,
        cp.sqrt,
        cp.inv_pos,
    ]
    along = [cp.max, cp.min, cp.norm1, cp.norm_inf, cp.log_sum_exp, cp.cummax, cp.sum_squares, cp.pnorm]
    require_right_definitions(
        [
            *(atom(M) for atom in (*elementwise, cp.square, cp.normNuc, cp.sigma_max)),
            *(cp.power(M, p) for p in (-2.5, 0.3, 3, np.pi)),
            *(atom(M, axis=axis) for atom in along for axis in (0, 1)),
            *(cp.kl_div(M, M + 1), cp.rel_entr(M, M + 1), cp.minimum(M, 0.2), cp.sum_largest(M, 2)),
            *(
                cp.geo_mean(v),
                cp.pnorm(v, 3),
                cp.pnorm(v, 0.5),
                cp.quad_over_lin(v, v[0]),
                cp.dotsort(v, [1, 2]),
            ),
            *(
                cp.lambda_max(S),
                cp.log_det(S),
                cp.lambda_sum_largest(S, 2),
                cp.tr_inv(S),
                cp.matrix_frac(v[:3], S),
            ),
        ]
    )


def halved_abs(atom, args):
    t = cp.Variable(atom.shape)
    return t, [t >= args[0], t >= -args[0] / 2]


def test_a_misread_atom_is_refused(monkeypatch, tmp_path):
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(x))), [x <= -1])
    problem.solve("CLARABEL")
    monkeypatch.setattr(internals, "CANON_METHODS", {cp.abs: halved_abs})
    for use in (mq.dualize, lambda problem: mq.write_mps(problem, tmp_path / "a.mps")):
        with pytest.raises(mq.InputError, match=r"abs.* was not read as CVXPY evaluates it"):
            use(problem)
    certificate = mq.kkt(problem)
    assert certificate.verdict == "undecided"
    assert certificate.lower <= 3 <= certificate.upper


def test_a_misread_matrix_is_refused(monkeypatch, tmp_path):
    problem, read = problems.linear_program(), affine._matrix_of
    problem.solve("CLARABEL")
    monkeypatch.setattr(affine, "_matrix_of", lambda node: read(node) * (1 + 1e-7))
    for use in (mq.kkt, mq.dualize, lambda problem: mq.write_mps(problem, tmp_path / "a.mps")):
        with pytest.raises(mq.InputError, match=r"constraint 0.* was not read as CVXPY evaluates it"):
            use(problem)


@pytest.mark.parametrize("unit", [1e-14, 1, 1e14])
@pytest.mark.parametrize("matrix", [[[1, 3], [3, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]], [[1, 7], [0, 1]]])
def test_a_matrix_that_is_wrapped_as_semidefinite_is_tested(matrix, unit, tmp_path):
    x = cp.Variable(2, value=np.zeros(2))
    form = cp.quad_form(x, cp.psd_wrap(unit * np.array(matrix, dtype=float)))
    for problem in (cp.Problem(cp.Minimize(form), [cp.abs(x) <= 1]), cp.Problem(cp.Minimize(0), [form <= 1])):
        for use in (mq.kkt, mq.dualize, lambda problem: mq.write_mps(problem, tmp_path / "a.mps")):
            with pytest.raises(mq.InputError, match="not convex"):
                use(problem)


def test_a_matrix_that_is_singular_to_rounding():
    """It falls without end along (1, -1), so a bound needs limits on x."""
    x = cp.Variable(2, value=np.zeros(2))
    objective = cp.Minimize(1 + cp.quad_form(x, cp.psd_wrap(np.array([[1, 1], [1, 1 - 2.0**-50]]))))
    free, near, far = (
        mq.kkt(cp.Problem(objective, c)) for c in ([], [x <= 1, x >= -1], [x <= 2**25, x >= -(2**25)])
    )
    assert (free.verdict, free.lower) == ("undecided", -np.inf)
    assert "singular to rounding" in free.summary()
    assert near.passed and near.lower <= 1 - 2.0**-50
    assert not far.passed and far.lower <= 0


def test_a_matrix_that_is_exactly_singular():
    x, laplacian = cp.Variable(3), np.array([[2.0, -1, -1], [-1, 3, -2], [-1, -2, 3]])
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, laplacian) + x[1]), [x[0] == 1])
    problem.solve("CLARABEL")
    assert mq.kkt(problem).passed


def test_the_rounding_in_a_factor_is_allowed_for():
    """The optimum is 1 - r^2, of which the factor's rounding is a large share."""
    x, r = cp.Variable(2), 1 - 3e-7
    form = cp.quad_form(x, np.array([[1, r], [r, 1]]))
    x.value = np.array([1, -r])
    certificate = mq.kkt(cp.Problem(cp.Minimize(form), [x[0] == 1]))
    assert certificate.passed
    assert certificate.lower <= 1 - Fraction(r) ** 2 <= certificate.upper


def rational(matrix):
    return fmpq_mat(*matrix.shape, [fmpq(*value.as_integer_ratio()) for value in matrix.ravel().tolist()])


def test_quadratic_forms_of_any_condition_get_true_bounds():
    """The optimum comes from the KKT equations, solved exactly."""
    verdicts = set()
    for seed in range(24):
        random, x, t = np.random.default_rng(seed), cp.Variable(4), cp.Variable()
        basis, a = np.linalg.qr(random.normal(size=(4, 4)))[0], random.normal(size=(1, 4))
        P = (basis * 10.0 ** -random.uniform(0, (2, 8, 17)[seed % 3], 4)) @ basis.T
        P = (P + P.T) / 2
        system = rational(np.block([[P, a.T], [a, np.zeros((1, 1))]]))
        *best, price = (
            Fraction(int(v.p), int(v.q)) for v in system.solve(rational(3 * np.eye(5)[:, 4:])).entries()
        )
        x.value, form = np.array(best, dtype=float), cp.quad_form(x, cp.psd_wrap(P))
        t.value = form.value
        objective, limits = (form, []) if seed % 2 else (t, [form <= t])
        certificate = mq.kkt(cp.Problem(cp.Minimize(objective), [a @ x / 3 == 1, *limits]))
        assert certificate.lower <= -3 * price <= certificate.upper
        verdicts.add(certificate.verdict)
    assert verdicts == {"certified", "undecided"}
