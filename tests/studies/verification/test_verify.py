import math
import os

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, l1, l1_dual, maximin, pinball, soft_margin
from marginqp.studies.shrinking import ALL_STEPS, OMISSIONS, shrink
from marginqp.studies.verification import pair

#: MARGINQP_SEEDS=20 runs the long sweep.
SEEDS = range(int(os.environ.get("MARGINQP_SEEDS", "1")))
FAULTS = ["cap", "equality", "half", "sign", "lambda", "weights"]


@mq.formulation
def derived(m, C=1.0, tau=0.5, fault=None):
    """The dual of the pinball loss, with one slip."""
    a = m.alpha
    price = C / 2 if fault == "lambda" else C  # 1 / (2 lambda) at lambda = 1 / C
    cap = price * (np.sqrt(m.weights) if fault == "weights" else m.weights)
    constraints = {
        "floor": a >= (tau if fault == "sign" else -tau) * cap,
        "cap": a <= cap,
        "equality": m.y @ a == 0,
    }
    constraints.pop(fault, None)
    objective = cp.sum(a) - m.gram_form(a) / (1 if fault == "half" else 2)
    return cp.Problem(cp.Maximize(objective), list(constraints.values()))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_shrunk_to_code_that_shows_it(fault, seed, capsys):
    result = mq.verify(pinball, derived, C=[0.01, 1, 100], tau=[0, 0.5], fault=fault, seed=seed)
    example = result.counterexample
    assert not result.passed
    assert example.n <= 6
    assert not (example.X % 1).any() and np.abs(example.X).max() <= 9
    assert len(np.unique(example.X, axis=0)) == example.n
    exec(str(example), {"derived": derived})
    first, second = map(float, capsys.readouterr().out.split())
    assert (first, second) == pytest.approx(example.values, rel=1e-5, abs=1e-7)
    assert first != pytest.approx(second, rel=1e-4)
    assert any("m.weights" in hint for hint in example.hints) == (fault == "weights")
    assert "Not the same problem" in str(result) and result.to_dict()["counterexample"]["n"] == example.n


def test_shrinking_leaves_a_dead_end():
    example = mq.verify(
        pinball, derived, C=[0.01, 1, 100], tau=[0, 0.5], fault="equality", seed=4
    ).counterexample
    assert np.abs(example.X).max() <= 4  # small changes alone end at the points 0 and 14


@pytest.mark.parametrize("seed", SEEDS)
def test_the_right_dual_passes(seed):
    result = mq.verify(pinball, derived, C=[0.01, 1, 100], tau=[0, 0.5], seed=seed)
    assert result.passed and result.counterexample is None
    assert result.never_binding == [] and result.unsettled == []
    assert len({trial.kind for trial in result.trials}) == 6


def test_two_primals_under_a_relation():
    def by_lambda(C):
        return hinge(lam=1 / (2 * C))

    def scaled(value, C):
        return value / C

    assert mq.verify(soft_margin, by_lambda, objective=scaled, C=[0.1, 3], instances=1).passed
    assert not mq.verify(soft_margin, lambda C: hinge(lam=1 / C), objective=scaled, C=[0.1, 3]).passed
    assert "0.25 times" in str(mq.verify(soft_margin, by_lambda, C=4, objective=lambda value: value))


def test_a_relation_holds_where_there_is_no_optimum():
    assert mq.verify(hard_margin, maximin, objective=lambda v: (2 * v) ** -0.5, instances=12).passed
    assert mq.verify(maximin, hard_margin, objective=lambda t: 1 / (2 * t**2), instances=12).passed
    strict = {"objective": lambda t: math.sqrt(t) ** -4 / 2 if t else math.inf, "instances": 12}
    assert mq.verify(maximin, hard_margin, **strict).passed
    assert mq.verify(hard_margin, dual, C=math.inf, instances=12).passed
    assert mq.verify(hard_margin, dual, C=1e4).counterexample.n == 3  # two distinct points are separable


def test_parameters_left_out_are_swept():
    @mq.formulation
    def inverted(m, C=1.0):
        return dual.declare(m, 1 / C)

    assert mq.verify(soft_margin, inverted, C=1, instances=1).passed
    assert not mq.verify(soft_margin, inverted).passed


def test_a_bound_formulation_sets_the_other():
    assert mq.verify(soft_margin(C=3, kernel=mq.RBF(0.1), intercept=False), dual, instances=1).passed
    assert not mq.verify(soft_margin(C=3), dual(C=2)).passed


def test_a_constraint_that_never_binds_is_named():
    @mq.formulation
    def padded(m, C=1.0):
        problem = dual.declare(m, C)
        spare = [cp.sum(m.alpha) <= 1e3 * C, (m.alpha >= -1).set_label("loose floor")]
        return cp.Problem(problem.objective, problem.constraints + spare)

    result = mq.verify(soft_margin, padded, instances=1)
    assert result.passed
    assert len(result.never_binding) == 2
    assert "Sum(alpha" in result.never_binding[0] and result.never_binding[1] == "padded: loose floor"
    assert "loose floor" in str(result)


def test_an_empty_pass_says_so():
    result = mq.verify(l1, l1_dual, C=1e-4, instances=1)
    assert len(result.zero_w) == len(result.trials) == 6
    assert "that shows little" in str(result)


def test_a_wrong_solve_is_not_a_wrong_derivation(monkeypatch):
    honest = pair.solve_once

    def off(formulation, data, deadline):
        value = honest(formulation, data, deadline).value * (1.01 if formulation.name == "dual" else 1)
        return pair.Optimum("optimal", value, value)

    monkeypatch.setattr(pair, "solve_once", off)
    assert mq.verify(soft_margin, dual, C=1, instances=1).passed
    stunted = mq.CvxpyBackend("clarabel", {"max_iter": 2})
    monkeypatch.setattr(pair, "CvxpyBackend", lambda name: stunted)
    result = mq.verify(soft_margin, dual, C=1, instances=1)
    assert result.counterexample is None and not result.passed
    assert len(result.unsettled) == 6 and "Inconclusive" in str(result)


def test_extreme_parameters_raise_no_alarm():
    assert mq.verify(soft_margin, dual, C=[1e-12, 1e12], instances=1).counterexample is None


def test_own_data_is_tried_and_shrunk():
    @mq.formulation
    def first_thirty(m, C=1.0):
        loss = cp.multiply(m.weights, cp.pos(1 - m.margins))[:30]
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum(loss)))

    random = np.random.default_rng(0)
    data = mq.Dataset(random.normal(size=(40, 2)), np.arange(40) % 2)
    result = mq.verify(soft_margin, first_thirty, C=1, instances=1, data=data)
    assert result.trials[-1].kind == "your data set 1" and result.counterexample.n == 31


def test_shrinking_keeps_the_failure_and_both_classes():
    random = np.random.default_rng(1)
    data = mq.Dataset(100 * random.normal(size=(50, 7)), np.arange(50) % 2, random.uniform(1, 2, 50))
    trail = shrink(data, lambda data: np.ptp(data.X) > 0, ALL_STEPS)
    assert all(np.ptp(step.X) > 0 for step in trail)
    assert sorted(np.abs(trail[-1].X.ravel())) == [0, 1] and trail[-1].weights.tolist() == [1, 1]


def test_shrinking_by_omission_keeps_the_given_values_and_joins_points_only_if_allowed():
    data = mq.Dataset([[7, 1], [7, 2], [7, 3], [7, 4]], [-1, 1, -1, 1])

    def fails(data):
        return (data.X == 7).any()

    assert shrink(data, fails, OMISSIONS, may_coincide=True)[-1].X.tolist() == [[7], [7]]
    assert shrink(data, fails, OMISSIONS)[-1].X.shape == (2, 2)
    assert len(shrink(data, fails, OMISSIONS, most_tries=0)) == 1


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (dual, {"gamma": [1]}, "Neither formulation has the parameter 'gamma'"),
        (dual, {"C": []}, "no values"),
        (dual, {"C": [-1]}, "C must be"),
        (dual, {"seed": -1}, "seed must be"),
        (dual, {"objective": 2}, "must be a function"),
        (dual, {"objective": lambda value, lam: value}, "lam"),
        (dual, {"objective": lambda value: value.real.nothing}, "`objective` raised AttributeError"),
        (lambda C: dual(C=C / 0), {}, "ZeroDivisionError"),
        (dual, {"maker": 3}, "maker must be"),
        (dual, {"maker": lambda random: 3}, "must return mq.Dataset"),
        (dual, {"maker": lambda random: 1 / 0}, "ZeroDivisionError"),
        (dual, {"maker": print, "width": 2}, "Drop width"),
        (dual, {"width": 0}, "width must be"),
        (dual, {"time_limit": -1}, "time_limit must be"),
        (dual, {"data": np.eye(2)}, "must be a Dataset"),
        (dual.declare, {}, "@mq.formulation"),
        (mq.formulation(lambda m: m.beta), {}, "AttributeError.*line"),
    ],
)
def test_bad_input(b, options, message):
    with pytest.raises(mq.InputError, match=message):
        mq.verify(soft_margin, b, **options)


FILE = """
import cvxpy as cp
import marginqp as mq
from marginqp.formulations import hinge

@mq.formulation
def mine(m, C=1.0):
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ cp.pos(1 - m.margins)))

@mq.formulation
def mine_dual(m, C=1.0):
    a = m.alpha
    return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, a <= C * m.weights, m.y @ a == 0])

def by_lambda(C):
    return hinge(lam=1 / (2 * C))

def scaled(value, C):
    return value / C

def three(random):
    return mq.Dataset(random.normal(size=(3, 2)), [1, -1, 1])
"""


def test_command_line(cli, tmp_path, capfd):
    file, quick = tmp_path / "idea.py", ("--instances", 1)
    file.write_text(FILE)
    run = cli("verify", file, "-p", "C=0.5,2", *quick, "--json")
    assert run.code == 0 and run.json["passed"]
    assert {trial["parameters"]["C"] for trial in run.json["pairs"][0]["trials"]} == {0.5, 2}
    assert cli("verify", file, "mine", "by_lambda", "--objective", "scaled", "-p", "C=2", *quick).code == 0
    assert cli("verify", "soft_margin", "dual", "--kernel", "rbf", "-p", "C=2", *quick).code == 0

    run = cli("verify", file, "--maker", "three", "--time-limit", 600, *quick, "--json")
    assert run.code == 0 and run.json["pairs"][0]["trials"][0]["kind"] == "from your maker"
    assert cli("verify", file, "--width", 1, "-C", 2, *quick).code == 0
    assert cli("verify", file, "--time-limit", 1e-9).code == 1

    run = cli("verify", file, "--no-intercept")
    assert run.code == 1 and "Not the same problem" in run.out
    exec(run.out[run.out.index("import marginqp") :], {})
    assert len(set(capfd.readouterr().out.split())) == 2


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("x = 1", (), "has no formulation"),
        (FILE, ("mine", "yours"), "has no 'yours'"),
        (FILE, ("mine", "mine", "mine"), "compares two"),
        (FILE + "@mq.formulation\ndef dual_again(m): ...", (), "nothing pairs with dual_again"),
        (FILE.replace("m.gram_form(a) / 2", "-m.gram_form(a)"), (), "not convex"),
        (FILE.replace("m.margins", "m.margin"), (), "line 8"),
    ],
    ids=range(6),
)
def test_command_line_errors(cli, tmp_path, text, names, message):
    (tmp_path / "idea.py").write_text(text)
    run = cli("verify", tmp_path / "idea.py", *names)
    assert run.code == 2 and message in run.err and "Traceback" not in run.err


def test_weights_can_be_left_out():
    slipped = derived(fault="weights")
    failed = mq.verify(pinball, slipped, instances=1)
    assert "m.weights" in failed.counterexample.hints[0]
    assert "\n" not in repr(failed.counterexample)
    assert mq.verify(pinball, slipped, instances=1, weighted=False).passed
    assert not mq.verify(pinball, derived(fault="half"), instances=1, weighted=False).passed


def test_a_matrix_parameter_is_one_value_and_fits_only_its_own_data(capsys):
    @mq.formulation
    def priced(m, Z=None):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + Z[:, 0] @ cp.pos(1 - m.margins)))

    @mq.formulation
    def capped(m, Z=None, column=0):
        a = m.alpha
        return cp.Problem(
            cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, a <= Z[:, column], m.y @ a == 0]
        )

    own = {"data": mq.Dataset([[0], [1], [2]], [1, -1, 1]), "instances": 0, "Z": np.array([[1.0, 2.0]] * 3)}
    assert mq.verify(priced, capped, column=0, **own).passed
    found = mq.verify(priced, capped, column=1, **own).counterexample
    exec(str(found), {"priced": priced, "capped": capped})
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx([2, 4])
    with pytest.raises(mq.InputError, match="at least 1"):
        mq.verify(priced, capped, instances=0)
