import inspect
import math
import os
import pickle
import pydoc
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp import formulations
from marginqp.formulations import hulls, l1, lookup, nu_svm, nu_svm_dual, squared_hinge

#: MARGINQP_SEEDS=20 runs the long sweep.
SEEDS = int(os.environ.get("MARGINQP_SEEDS", "1"))
#: The other kinds are in test_kinds.py.
CATALOGUE = {name: family for name, family in formulations.CATALOGUE.items() if family.kind == "two_class"}
PRIMALS = [name for name in CATALOGUE if f"{name}_dual" in CATALOGUE]
#: These would be slower as cone programs. A new entry may be either.
COMPOSITE = {"soft_margin", "hard_margin", "hinge", "dual", "maximin"} | {
    name + suffix
    for name in [
        "logistic",
        "squared_hinge",
        "huber_hinge",
        "least_squares",
        "nu_svm",
        "hulls",
        "elastic_net",
        "pinball",
    ]
    for suffix in ("", "_dual")
}
#: Away from the defaults, at which a wrong formula can give the right number.
VALUES = {"C": 0.7, "delta": 0.8, "nu": 0.6, "mu": 0.09, "tau": 0.3, "l1_ratio": 0.3, "radius": 0.2}


def points(separable=False, sparse=False):
    random = np.random.default_rng(3)
    X = random.normal(size=(36, 3))
    y = np.sign(X @ [1, -1, 0.5] + (0 if separable else random.normal(size=36)))
    X[:, 0] += 0.4 * y + (0 if separable else 0.5)
    return mq.Dataset(sp.csr_array(X) if sparse else X, y, random.choice([0, 0.5, 1, 2, 3], 36))


def example(name, **common):
    family = CATALOGUE[name]
    values = {key: value for key, value in VALUES.items() if key in family.signature.parameters}
    return family(**values, **common)


def data_for(name, **options):
    return points(separable=name in ("hard_margin", "maximin"), **options)


def declared_optimum(formulation, data):
    problem = formulation.problem(data)
    value = problem.solve("CLARABEL")
    assert problem.status == "optimal"
    return value, {variable.name(): variable.value for variable in problem.variables()}


def conforms(formulation, data):
    """Whether our solvers, which see only what was read, reach the declaration's optimum."""
    solution = mq.solve(formulation, data, "interior_point")
    value, variables = declared_optimum(formulation, data)
    assert solution.status == "optimal", solution.message
    kept = data.weights > 0
    w = variables["w"] if "w" in variables else (variables["alpha"] * data.y[kept]) @ data.X[kept]
    w = w - variables.get("move", 0)
    w = w / (1 - VALUES["l1_ratio"]) if formulation.name == "elastic_net_dual" else w
    w = w / value if formulation.name == "maximin" else w
    return solution.objective == pytest.approx(value, rel=1e-6) and solution.w == pytest.approx(w, abs=2e-4)


def test_the_catalogue_is_whole():
    names = "squared_hinge huber_hinge least_squares nu_svm hulls l1 elastic_net pinball dwd robust"
    assert set(names.split()) <= set(PRIMALS)
    assert all(getattr(formulations, name) is lookup(name) for name in CATALOGUE)
    assert all(pickle.loads(pickle.dumps(family)) == family for family in CATALOGUE.values())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", CATALOGUE)
def test_each_reading_is_its_declaration(name, intercept):
    formulation, data = example(name, intercept=intercept), data_for(name)
    if formulation.on(data).composite is not None:
        assert conforms(formulation, data)
    else:
        assert name not in COMPOSITE
        solution = mq.solve(formulation, data)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(declared_optimum(formulation, data)[0], rel=1e-6)


@pytest.mark.parametrize("family", formulations.CATALOGUE.values(), ids=str)
def test_help_shows_the_signature_the_problem_and_each_parameter(family):
    text = pydoc.render_doc(family, renderer=pydoc.plaintext)
    assert f"{family.name}(" in text and "*, kernel=None, intercept=True)" in text
    assert "minimise" in text or "maximise" in text
    listed = inspect.getdoc(family).partition("Parameters\n----------\n")[2]
    names = [name for line in listed.splitlines() for name in line.split(", ")]
    assert set(family.signature.parameters) <= set(names)


def test_the_other_branches_of_the_declarations():
    assert conforms(lookup("hinge")(lam=0.3), points())
    for formulation in (lookup("dual")(C=math.inf), hulls(), lookup("hulls_dual")()):
        assert conforms(formulation, points(separable=True))


@pytest.mark.parametrize("backend", ["clarabel", "scs", "auto"])
@pytest.mark.parametrize("name", [name for primal in PRIMALS for name in (primal, f"{primal}_dual")])
def test_each_entry_certifies(name, backend):
    data = points(sparse=backend == "auto")
    solution = mq.solve(example(name), data, backend)
    assert solution.status == "optimal", solution.message
    primal = example(name.removesuffix("_dual"))
    assert solution.objective == pytest.approx(declared_optimum(primal, data)[0], rel=1e-6)
    assert (solution.predict(data.X) == data.y).mean() > 0.7


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", PRIMALS)
def test_each_dual_is_verified(name, seed):
    grid = {"intercept": [True, False]} if SEEDS > 1 else {"instances": 1}
    result = mq.verify(lookup(name), lookup(f"{name}_dual"), seed=seed, **grid)
    assert result.passed, result
    assert result.never_binding == []


def test_squared_hinge_is_linear_svc():
    from sklearn.svm import LinearSVC

    data = points()
    peer = LinearSVC(C=0.7, fit_intercept=False, tol=1e-10).fit(data.X, data.y, sample_weight=data.weights)
    assert mq.solve(squared_hinge(C=0.7, intercept=False), data).w == pytest.approx(peer.coef_[0], abs=1e-6)


def test_nu_svm_is_nu_svc():
    from sklearn.svm import NuSVC

    data = mq.Dataset(points().X, points().y)
    ours = mq.solve(nu_svm(nu=0.6), data)
    peer = NuSVC(nu=0.6, kernel="linear", tol=1e-9).fit(data.X, data.y).decision_function(data.X)
    ours = ours.decision_function(data.X)
    assert ours / np.abs(ours).max() == pytest.approx(peer / np.abs(peer).max(), abs=1e-5)


def test_the_hulls_are_two_margins_apart():
    data = points(separable=True)
    margin = mq.solve(lookup("maximin"), data).objective
    assert math.sqrt(2 * mq.solve(hulls(), data).objective) == pytest.approx(2 * margin)


def test_hulls_that_meet_are_0_apart():
    solution = mq.solve(hulls(), mq.Dataset([[0], [1], [3], [7]], [0, 1, 0, 1]))
    assert solution.status == "optimal" and solution.objective == pytest.approx(0, abs=1e-12)


def test_too_large_a_nu_has_no_optimum():
    data = mq.Dataset([[0], [1], [2], [3]], [0, 1, 1, 1])
    assert mq.solve(nu_svm(nu=0.5), data).status == "optimal"
    assert mq.solve(nu_svm(nu=0.6), data).status == "unbounded"
    assert mq.solve(nu_svm_dual(nu=0.6), data).status == "infeasible"


def test_l1_drops_a_useless_feature():
    solution = mq.solve(l1(C=10), mq.Dataset([[-1, 0.1], [-2, 0], [1, 0], [2, 0.1]], [0, 0, 1, 1]))
    assert solution.w == pytest.approx([1, 0], abs=1e-7)


FILE = """
from __future__ import annotations
from dataclasses import dataclass
import cvxpy as cp
import marginqp as mq
from neighbour_of_idea import loss

@dataclass
class Unused:
    value: float

@mq.formulation
def mine(m: mq.Model, C: mq.Positive = 1.0, power: int = 1) -> cp.Problem:
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss(m.margins) ** power))

if __name__ == "__main__":
    raise SystemExit(3)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "neighbour_of_idea.py").write_text("import cvxpy\ndef loss(m): return cvxpy.pos(1 - m)")
    (tmp_path / "idea.py").write_text(FILE, encoding="utf-8-sig")
    return tmp_path / "idea.py"


def test_a_formulation_from_a_file_reaches_another_process(file):
    code = "import pickle, sys; f, d = pickle.load(sys.stdin.buffer); print(f(power=2).problem(d).solve())"
    sent = cloudpickle.dumps((lookup(f"{file}:mine"), points()))
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert float(done.stdout) == pytest.approx(declared_optimum(squared_hinge(), points())[0], rel=1e-4)


def test_the_command_line_takes_a_name_or_a_file(file, cli):
    data = file.with_name("data.csv")
    data.write_text("x,label\n0,a\n1,b\n2,a\n3,b\n")
    named = cli("solve", data, "-f", "squared_hinge", "-C", 2, "--json")
    for name in (f"{file}:mine", file):
        own = cli("solve", data, "-f", name, "-C", 2, "-p", "power=2", "--json")
        assert own.code == 0 and own.json["objective"] == pytest.approx(named.json["objective"])


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (None, "mine", "Cannot read"),
        ("def broken(:", "mine", "SyntaxError.*line 1"),
        ("x = 1\nimport no_such_module", "mine", "ModuleNotFoundError.*line 2"),
        ("raise SystemExit", "mine", "exits when imported"),
        ("\0", "mine", "could not be loaded"),
        ("def mine(m): ...", "mine", "Put @mq.formulation"),
        (FILE, "yours", "no formulation 'yours'.*one of mine"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_an_input_error(file, text, name, message):
    file.unlink() if text is None else file.write_text(text)
    with pytest.raises(mq.InputError, match=message):
        lookup(f"{file}:{name}")


def test_an_unknown_name_lists_the_catalogue():
    with pytest.raises(mq.InputError, match=r"pinball.*FILE\.py:name"):
        lookup("pin_ball")
