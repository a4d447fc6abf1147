"""`verify` on classifiers, related objectives, parameters, and the instances that a user asks for."""

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, hulls, l1, maximin, soft_margin
from marginqp.studies.verification import pair, symbolic

QUICK = {"instances": 1}


def box_dual(m, cap=None, share=0.5):
    a = m.alpha
    box = [a >= 0] + ([] if cap is None else [a <= cap])
    return cp.Problem(cp.Maximize(cp.sum(a) - share * m.gram_form(a)), [*box, m.y @ a == 0])


def primal(m, price, margins=None):
    loss = cp.sum(cp.multiply(price, cp.pos(1 - (m.margins if margins is None else margins))))
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + loss))


def hard(m, share=0.5, level=1):
    return cp.Problem(cp.Minimize(share * cp.sum_squares(m.w)), [m.margins >= level])


@mq.formulation
def textbook(m, C=1.0):
    return box_dual(m, C)


@mq.formulation
def mirrored(m, C=1.0):
    xi = cp.Variable(m.n)
    return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum(xi)), [m.margins <= -1 + xi, xi >= 0])


def test_a_derivation_without_weights_is_tested_without_them():
    own = mq.Dataset([[0], [1], [2], [3]], [-1, 1, -1, 1], [2, 0, 3, 1])
    result = mq.verify(soft_margin, textbook, data=own, **QUICK)
    assert result.passed and result.same_classifier and result.relation is None
    assert "Row weights were not tested" in str(result)
    assert result.trials[-1].data.weights.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("kernel", ["linear", mq.RBF(0.1)])
def test_a_negated_w_is_named(kernel, capsys):
    result = mq.verify(soft_margin, mirrored, kernel=kernel)
    assert not result.passed and result.same_classifier is False
    assert "w is negated" in result.summary() and "w is negated" in result.to_dict()["differences"][-1]
    exec(str(result.counterexample), {"mirrored": mirrored})
    first, second = (np.array(line[1:-1].split(), float) for line in capsys.readouterr().out.splitlines())
    assert first.any() and first == pytest.approx(-second, abs=1e-6)


def test_a_cone_program_has_its_classifier_compared_though_it_is_not_unique():
    @mq.formulation
    def sparse(m, C=1.0, sign=None):
        size = cp.Variable(m.d)
        loss = m.weights @ cp.pos(1 - sign * m.margins)
        return cp.Problem(cp.Minimize(cp.sum(size) + C * loss), [m.w <= size, -2 * m.w <= 2 * size])

    twins = mq.Dataset([[0, 0], [1, 1], [3, 3]], [-1, 1, 1])
    assert mq.verify(l1, sparse, sign=1, C=5, data=twins, **QUICK).same_classifier
    assert "w is negated" in mq.verify(l1, sparse, sign=-1, C=5).summary()


def test_b_is_compared():
    minus = mq.formulation(lambda m, C=1.0: primal(m, C, cp.multiply(m.y, m.X @ m.w - m.b)))
    assert mq.verify(soft_margin, minus, **QUICK).passed
    lifted = mq.formulation(lambda m, C=1.0: primal(m, C, m.margins + m.y))
    assert "w is the same, but b" in mq.verify(soft_margin, lifted).summary()


def libsvm(m, C=1.0):
    problem = box_dual(m, C)
    return cp.Problem(cp.Minimize(-problem.objective.expr), problem.constraints)


@pytest.mark.parametrize(
    ("a", "b", "relation"),
    [
        (maximin, hard_margin, "1 / (2 v^2)"),
        (hard_margin, maximin, "sqrt(1 / (2 v))"),
        (mq.formulation(lambda m: hard(m, 1)), hard_margin, "v / 2"),
        (hard_margin, hulls, "1 / v"),
        (soft_margin, lambda C: hinge(lam=1 / (2 * C)), "v / C"),
        (soft_margin, mq.formulation(libsvm), "-v"),
        (soft_margin(), mq.formulation(lambda m: cp.Problem(primal(m, 1).objective / m.n)), "v / n"),
    ],
)
def test_the_same_classifier_with_related_objectives(a, b, relation):
    result = mq.verify(a, b, instances=12)
    assert result.passed and result.same_classifier and not result.proved
    assert result.relation == relation
    assert "the same classifier" in result.summary() and relation in result.summary()


def test_a_relation_excuses_no_slip():
    result = mq.verify(hard_margin, mq.formulation(lambda m: box_dual(m, share=1)), instances=12)
    assert not result.passed and result.relation == "v / 2" and result.counterexample.n == 2
    wider = mq.verify(hard_margin, mq.formulation(lambda m: hard(m, level=2)), instances=12)
    assert not wider.passed and "2 times those of hard_margin" in wider.summary()
    erratic = mq.verify(hard_margin, mq.formulation(lambda m: hard(m, 1 + abs(m.X).sum())), instances=12)
    assert erratic.counterexample is not None and erratic.relation is None


@pytest.mark.parametrize(
    ("a", "right", "wrong"),
    [
        (
            mq.formulation(lambda m, lam=1.0: primal(m, 1 / lam)),
            lambda m, lam=1.0: box_dual(m, 1 / lam),
            lambda m, lam=1.0: box_dual(m, lam),
        ),
        (
            mq.formulation(lambda m, lam=1: primal(m, 1 / lam)),
            lambda m, lam=1: box_dual(m, 1 / lam),
            lambda m, lam=1: box_dual(m, lam),
        ),
        (soft_margin, lambda m, c=1.0: box_dual(m, c), lambda m, c=1.0: box_dual(m, 1 / c)),
        (soft_margin, lambda m, price=1: box_dual(m, price), lambda m, price=1: box_dual(m, price**2)),
        (soft_margin(C=3), lambda m, c=1.0: box_dual(m, c), lambda m, c=1.0: box_dual(m, 1 / c)),
    ],
)
def test_every_numeric_parameter_is_varied(a, right, wrong):
    result = mq.verify(a, mq.formulation(right), **QUICK)
    assert result.passed and all(f"{name} = " in str(result) for name in result.tried)
    assert {len(values) for values in result.tried.values()} <= {1, 3} and result.tried
    assert mq.verify(a, mq.formulation(wrong), **QUICK).counterexample is not None


def test_a_guessed_value_may_be_refused():
    @mq.formulation
    def strict(m, lam=1.0):
        if lam > 1:
            raise ValueError("lam is at most 1")
        return box_dual(m, lam)

    result = mq.verify(mq.formulation(lambda m, lam=1.0: primal(m, lam)), strict, **QUICK)
    assert result.passed and result.tried == {"lam": [1.0, 0.4]} and "refused" in str(result)
    with pytest.raises(mq.InputError, match="at most 1"):
        mq.verify(soft_margin, strict, lam=2)


@pytest.mark.parametrize("kind", [np.array, list])
def test_a_per_row_parameter_is_one_value(kind):
    priced = mq.formulation(lambda m, t=None: primal(m, m.per_row(t)))
    own = {"data": mq.Dataset([[0], [1], [2]], [1, -1, 1]), "t": kind([1.0, 2.0, 0.5])}
    result = mq.verify(priced, mq.formulation(lambda m, t=None: box_dual(m, m.per_row(t))), **own)
    assert result.passed and len(result.trials) == 1 and "no other instances" in str(result)
    assert not mq.verify(priced, mq.formulation(lambda m, t=None: box_dual(m, t[::-1])), **own).passed
    assert len(mq.verify(soft_margin, dual, C=kind([1.0, 2, 3]), data=own["data"], instances=0).trials) == 3


def test_a_mostly_unsettled_sweep_does_not_pass(monkeypatch):
    honest, calls = pair.Pair.verdict, iter(range(12))

    def verdict(*arguments):
        return honest(*arguments) if next(calls) < 3 else pair.Agreement.UNSETTLED

    monkeypatch.setattr(pair.Pair, "verdict", verdict)
    result = mq.verify(soft_margin, dual, C=1, instances=12)
    assert not result.passed and result.summary().startswith("Inconclusive: 9 of 12")


def test_a_counterexample_overrides_a_proof(monkeypatch):
    monkeypatch.setattr(symbolic, "compare", lambda *_, **__: (True, []))
    assert mq.verify(soft_margin, dual, C=1, **QUICK).to_dict()["proved"]
    result = mq.verify(soft_margin, mirrored)
    assert not result.proved and "Proved" not in str(result)


def test_a_maker_or_a_width_is_kept_while_shrinking():
    def maker(random):
        return mq.Dataset(random.uniform(1, 2, (8, 3)), np.arange(8) % 2)

    wrong = mq.formulation(lambda m, C=1.0: box_dual(m, 2 * C))
    example = mq.verify(soft_margin, wrong, maker=maker).counterexample
    assert example.X.shape == (2, 3) and example.X.min() > 1
    assert mq.verify(soft_margin, wrong, width=4).counterexample.X.shape == (2, 4)
    assert {each.data.d for each in mq.verify(soft_margin, dual, C=1, width=4, **QUICK).trials} == {4}
    named = mq.formulation(lambda m, width=1.0: box_dual(m, width))
    assert mq.verify(soft_margin, named, width=[2.0], **QUICK).tried == {"width": [2.0], "C": [2.0]}


def test_a_sweep_that_the_time_limit_cuts_short_does_not_pass():
    result = mq.verify(soft_margin, dual, time_limit=1e-9)
    assert not result.passed and "the time ran out" in result.summary()


@mq.formulation
def two_costs(m, Cp=2.0, Cn=1.0):
    return cp.Problem(
        cp.Minimize(cp.sum_squares(m.w) / 2 + np.where(m.y > 0, Cp, Cn) @ cp.pos(1 - m.margins))
    )


def dual_with_costs(swapped, default_minus):
    @mq.formulation
    def renamed(m, C_minus=default_minus, C_plus=2.0):
        a, cap = m.alpha, np.where((m.y > 0) != swapped, C_plus, C_minus)
        return cp.Problem(cp.Maximize(cp.sum(a) - m.gram_form(a) / 2), [a >= 0, a <= cap, m.y @ a == 0])

    return renamed


@pytest.mark.parametrize("swapped", [False, True])
def test_renamed_parameters_are_not_paired_by_their_order(swapped):
    assert mq.verify(two_costs, dual_with_costs(swapped, 1.0), instances=6).passed != swapped
    with pytest.raises(mq.InputError, match="Which is which"):
        mq.verify(two_costs, dual_with_costs(swapped, 2.0))


@pytest.mark.parametrize(("factor", "right"), [(0.5, True), (1.0, False)])
def test_a_minimised_dual_with_its_own_matrix(factor, right):
    @mq.formulation
    def minimised(m, C=1.0):
        a, signed = m.alpha, m.y[:, None] * m.X
        cost = factor * cp.quad_form(a, cp.psd_wrap(signed @ signed.T)) - cp.sum(a)
        return cp.Problem(cp.Minimize(cost), [a >= 0, a <= C, m.y @ a == 0])

    result = mq.verify(soft_margin, minimised, instances=6)
    assert result.passed == right and "same classifier" not in result.summary()


@pytest.mark.parametrize("swapped", [False, True])
def test_thresholds_in_large_units_are_reached(swapped):
    @mq.formulation(kind="regression")
    def primal(m, C=1.0):
        r = m.targets - m.scores
        loss = cp.huber(cp.pos(r), 90) + cp.huber(cp.neg(r), 30)
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum(loss) / 2))

    @mq.formulation(kind="regression")
    def by_hand(m, C=1.0):
        a, (up, down) = m.alpha, (30, 90) if swapped else (90, 30)
        objective = m.targets @ a - cp.sum_squares(a) / (2 * C) - m.gram_form(a) / 2
        return cp.Problem(cp.Maximize(objective), [a <= C * up, a >= -C * down, *m.balanced(a)])

    assert mq.verify(primal, by_hand, instances=18).passed != swapped
