"""What `audit` says is wrong."""

import numpy as np
import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, l1, logistic, maximin, soft_margin
from tests.support.generators import dense

X, Y = dense(40, 3, seed=3)
DATA = mq.Dataset(X + 1, Y)


@pytest.mark.parametrize("formulation", [soft_margin(), dual(), logistic(), l1()], ids=str)
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda w, b: (w, -b), ["b should be {b:.4}", "sign is wrong", "w is right."]),
        (lambda w, b: (w.round(3), round(-b, 3)), ["sign is wrong", "w is right to 3 decimals"]),
        (lambda w, b: (w, b + 1), ["b should be {b:.4}"]),
        (lambda w, b: (-w, b), ["w is negated", "b is right"]),
        (lambda w, b: (-w, -b), ["w is negated", "classes are swapped"]),
        (lambda w, b: (2 * w, 2 * b), ["w is scaled by 2:", "same factor"]),
        (lambda w, b: (1.005 * w, None), ["w is scaled by 1.005"]),
        (lambda w, b: (w.round(3), round(b, 3)), ["The answer is right to 3 decimals."]),
        (lambda w, b: (w * np.nan, b), ["w holds NaN"]),
    ],
)
def test_a_wrong_plane(formulation, spoil, words):
    best = mq.solve(formulation, DATA)
    w, b = spoil(best.w, best.b)
    grade = mq.audit(formulation, DATA, w=w, b=b)
    assert not grade.passed
    for word in words:
        assert word.replace("{b:.4}", f"{best.b:.6g}"[:5]) in grade.summary()
    assert grade.to_dict()["diagnosis"] == grade.diagnosis


def test_a_right_answer_has_no_diagnosis():
    best = mq.solve(soft_margin, DATA)
    assert mq.audit(soft_margin, DATA, w=best.w, b=best.b).diagnosis == []
    assert mq.audit(soft_margin, DATA, w=best.w[::-1], b=best.b).diagnosis[0].startswith("w should be (")
    assert "not separable" in mq.audit(hard_margin, DATA, w=best.w, b=best.b).diagnosis[0]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_wrong_alpha(kernel):
    formulation = dual(kernel=kernel)
    alpha = mq.solve(formulation, DATA).alpha

    def said(given):
        return " ".join(mq.audit(formulation, DATA, alpha=given).diagnosis)

    idle, capped = np.flatnonzero(alpha == 0)[0], np.flatnonzero(alpha == 1)[0]
    wrong = alpha.copy()
    wrong[[idle, capped]] = 0.5
    assert "wrong on 2 rows" in said(wrong) and f"row {idle} has 0.5 and should have 0" in said(wrong)
    assert f"row {capped} has 0.5 and should have 1" in said(wrong)
    assert said(alpha / 2) == "alpha is scaled by 0.5."
    assert "not alpha y" in said(alpha * Y)
    assert said(alpha.round(3)) == "The answer is right to 3 decimals."


def test_another_optimal_alpha_or_b_is_not_called_wrong():
    twins = mq.Dataset([[-1], [1], [1], [3]], [-1, 1, 1, 1])
    (sentence,) = mq.audit(hard_margin, twins, alpha=[0.5, 0.1, 0.4, 0.2]).diagnosis
    assert "wrong on 1 row," in sentence and "row 3" in sentence
    line = mq.Dataset([[-2], [-1], [1], [2]], [-1, -1, 1, 1])
    assert mq.audit(soft_margin(C=0.01), line, w=[-0.06], b=0.5).diagnosis[1] == "b is right."


def test_the_scale_of_maximins_plane_is_free():
    data = mq.Dataset([[1], [3]], [-1, 1])
    assert mq.audit(maximin, data, w=[5], b=10).diagnosis == [
        "b should be -10, not 10: its sign is wrong, as f(x) = w.x + b.",
        "w is right.",
    ]


def test_the_command_says_it_too(cli, tmp_path):
    for name, shift in (("train.csv", 0), ("moved.csv", 2)):
        rows = [f"{x + shift},{label}" for x, label in ((0.5, "no"), (1.5, "no"), (3.5, "yes"), (4.5, "yes"))]
        (tmp_path / name).write_text("\n".join(["x,label", *rows]))
    mq.save(mq.solve(soft_margin, mq.read(tmp_path / "train.csv")), tmp_path / "model.json")
    run = cli("audit", tmp_path / "model.json", tmp_path / "moved.csv")
    assert run.code == 1 and "b should be -4.5, not -2.5" in run.out


def test_a_slip_in_one_of_many_optimal_alphas_is_named():
    y = np.array([1, 1, 1, 1, -1, -1, -1])
    data = mq.Dataset([[3, 4], [2, 2], [4, 4], [1, 4], [2, 1], [4, 3], [4, 1]], y)

    def said(given):
        return " ".join(mq.audit(hard_margin, data, alpha=given).diagnosis)

    for share in (0.0, 0.5, 1.2):
        alpha = np.array([0, 2 + share, 2 - share, 0, 1 + share, 3 - share, 0])
        assert mq.audit(hard_margin, data, alpha=alpha).passed
        assert said(3 * alpha) == "alpha is scaled by 3." and said(-alpha) == "alpha is negated."
        assert "not alpha y" in said(alpha * y)
        assert said(alpha + 0.2 * np.eye(7)[2]).endswith(
            f"1 row, counting from 0: row 2 has {2.2 - share:g} and should have {2 - share:g}."
        )


def test_a_trailing_zero_counts_as_a_decimal():
    data = mq.Dataset([[0.6012 / 1.234 - 1 / 1.234], [0.6012 / 1.234 + 1 / 1.234]], [-1, 1])
    assert mq.audit(hard_margin, data, w=[1.23], b=-0.60).diagnosis == ["The answer is right to 2 decimals."]
