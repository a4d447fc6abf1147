"""Attempts to draw a wrong verdict from the audit of a declaration."""

import math
from dataclasses import replace

import numpy as np
import pytest

import marginqp as mq
from tests.support.restated import cone_form, dual_form, hard_form, hinge_form, sparsest_form
from tests.sweeps import restated_extremes

HARD = [(each, "not_separable") for each in (hard_form(), cone_form(), dual_form(C=math.inf))]
HARD += [(sparsest_form(), "infeasible")]


@pytest.mark.parametrize(("formulation", "verdict"), HARD, ids=str)
def test_hulls_that_nearly_touch_are_told_from_those_that_do(formulation, verdict):
    def status(gap):
        points = [[0, 1], [2, 1], [1, 1 + gap], [1, 3], [1, -2]]
        return mq.solve(formulation, mq.Dataset(points, [0, 0, 1, 1, 0]), "clarabel").status

    assert verdict not in (status(1e-14), status(2**-52))
    assert status(0) == status(-1e-14) == verdict


@pytest.mark.parametrize(("formulation", "verdict"), HARD, ids=str)
def test_a_witness_survives_a_column_that_is_a_rounded_sum(formulation, verdict):
    points = np.round(np.random.default_rng(0).normal(size=(200, 2)), 1)
    data = mq.Dataset(np.column_stack([points, points.sum(axis=1)]), np.arange(200) % 2)
    assert mq.solve(formulation, data).status == verdict


def test_extreme_instances_get_no_wrong_verdict():
    counts, faults = restated_extremes.survey(range(12), ["auto"])
    assert not faults
    assert set(counts["auto"]) == {"optimal", "not_separable"}


def test_the_judge_sees_a_wrong_verdict():
    family, _, solution, proof = next(restated_extremes.solves(0, ["auto"]))
    for wrong in ({"objective": solution.objective * 1.001}, {"status": mq.Status.INFEASIBLE}):
        assert restated_extremes.fault(replace(solution, **wrong), family, proof)


def test_values_for_each_row_follow_the_rows_that_are_used():
    @mq.formulation
    def priced(m, prices):
        m.weights = m.weights * m.per_row(prices)
        return hinge_form.declare(m)

    X, y, prices = [[0.0], [1], [2], [3]], [0, 1, 0, 1], np.array([0.1, 0.2, 0.3, 0.4])
    weights = np.array([1, 0, 1, 1])
    expected = mq.solve(hinge_form(), mq.Dataset(X, y, weights * prices)).objective
    assert mq.solve(priced(prices), mq.Dataset(X, y, weights)).objective == pytest.approx(expected)
    with pytest.raises(mq.InputError, match="given 4 rows, and the data set has 3"):
        mq.solve(priced(prices), mq.Dataset(X[1:], y[1:]))
