import inspect
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.claims import BUILT_IN, Finding, Trial, claim
from tests.support.cases import case_data

FALSE = [
    "b_is_unique",
    "alpha_is_unique",
    "support_is_the_margin",
    "margin_points_support",
    "moving_a_support_vector",
    "few_support_vectors",
    "c_is_one_over_lambda",
    "larger_c_errs_less",
    "rule_solves_the_hard_margin",
    "rule_meets_every_constraint",
    "one_pass_is_enough",
]


def expected(name):
    return "false" if name in FALSE else "conditional" if BUILT_IN[name].condition else "holds"


def test_every_claim_has_the_verdict_of_the_theory():
    report = mq.claims.run()
    assert {result.claim.name: result.verdict for result in report} == {n: expected(n) for n in BUILT_IN}
    for result in report:
        assert result.numbers and (result.counterexample is None) == (result.verdict == "holds")
        if result.counterexample:
            assert result.counterexample.n <= 6
            assert not all(found.holds for found in result.claim.findings(result.counterexample))
            assert result.correction.verdict == "holds", result.claim.name
            assert all(found.holds for found in result.correction.claim.findings(result.counterexample))
        else:
            assert result.correction is None
    topics = report.by_topic()
    assert [result for results in topics.values() for result in results] == list(report)
    assert len(topics) == 7 and set(topics) <= set(str(report).splitlines())
    assert report.to_dict()["topics"]["Kernels and units"] == ["kernels_are_inner_products", "units_matter"]
    assert max(map(len, str(report).splitlines())) <= 100
    assert str(report).count("- Corrected: ") == sum(result.verdict != "holds" for result in report)
    assert report["b_is_unique"].numbers["optimal_b"] == (-1, 0.5)
    assert len(json.loads(json.dumps(report.to_dict(), allow_nan=False))["claims"]) == len(BUILT_IN)
    assert "holds if the factor is positive" in str(report)


@pytest.mark.parametrize(
    ("name", "true", "false"),
    [
        ("w_is_normal", "w @ (p - ends[0]) == 0", "w[::-1] @ (p - ends[0]) == 0"),
        ("distance_formula", "math.sqrt(w @ w)", "(w @ w)"),
        ("street_width", "empty == 2", "empty == 1"),
        ("multipliers_double", "2 * with_half", "4 * with_half"),
        ("complementary_slackness", "p.margins - 1", "p.margins + 1"),
        ("w_is_a_combination", "t.soft.alpha * t.y", "t.soft.alpha"),
        ("no_duality_gap", "dual(t.C)", "dual(2 * t.C)"),
        ("alpha_is_capped", "/ t.caps", "/ (t.caps / 2)"),
        ("least_slack_is_the_hinge", "np.maximum(0, 1 - m)", "np.maximum(0, -m)"),
        ("slack_needs_its_sign", ">= 1 - slack]", ">= 1 - slack, slack >= 0]"),
        ("logistic_gradient", "-expit(-y", "-expit(y"),
        ("lambda_is_one_over_two_c", "2 * t.C", "3 * t.C"),
        ("larger_c_narrows", "t.fit(4 * t.C)", "t.fit(t.C / 4)"),
        ("rule_descends_the_soft_margin", ".sum() / t.n", ".sum()"),
    ],
)
def test_a_falsified_claim_is_found_false(name, true, false):
    assert expected(name) != "false"
    assert mq.claims.run(claims=edited(BUILT_IN[name], true, false))[0].verdict == "false"


def edited(original, old, new):
    experiment = original.experiment
    source, namespace = inspect.getsource(experiment), dict(vars(sys.modules[experiment.__module__]))
    assert old in source
    exec(source.replace(old, new), namespace)
    return replace(namespace[original.name], correction=None)


@pytest.mark.parametrize(
    ("name", "corrected", "uncorrected"),
    [
        ("half_is_harmless", "t.fit(t.C / 2)", "fit"),
        ("b_is_unique", " or not pinned", ""),
        ("alpha_is_unique", "np.where(m > 1, 0, t.caps)) @ abs(1 - m)", "t.soft.alpha).sum()"),
        ("support_is_the_margin", "m[support] <= 1", "m[support] == 1"),
        ("margin_points_support", "on_margin[support]", "support[on_margin]"),
        ("deleting_other_points", "and no_narrower", "and old == new"),
        ("moving_a_support_vector", "fit.alpha == 0", "fit.alpha > 0"),
        ("few_support_vectors", "count >= with_slack", "count <= max(5, t.n / 10)"),
        ("c_is_one_over_lambda", "1 / (2 * t.C)", "1 / t.C"),
        ("larger_c_errs_less", "slacks[1] <= slacks[0]", "errors[1] <= errors[0]"),
        ("rule_solves_the_hard_margin", "rule_descends_the_soft_margin", "rule_solves_the_hard_margin"),
        ("rule_meets_every_constraint", "least < 1", "least >= 1"),
        ("one_pass_is_enough", "_after(t, 1)", "_after(t, PASSES)"),
    ],
)
def test_a_correction_fails_once_it_is_undone(name, corrected, uncorrected):
    assert (
        mq.claims.run(claims=edited(BUILT_IN[name].correction, corrected, uncorrected))[0].verdict == "false"
    )


def test_a_correction_of_ones_own_is_tested_and_never_taken_on_trust():
    def report(correction, condition=None):
        own = claim("n is under 5", condition, topic="Sizes", correction=correction)
        return mq.claims.run(claims=own(lambda t: Finding(t.n < 5, met=t.n < 4)))

    right, wrong = (claim("n is under most")(lambda t, most=most: t.n < most) for most in (99, 6))
    assert report(right)[0].correction.verdict == "holds" and list(report(right).by_topic()) == ["Sizes"]
    assert report(wrong)[0].correction.counterexample.n == 6 and "correction FAILS" in str(report(wrong))
    assert (
        report("So are small sets", "n is small").to_dict()["claims"][0]["correction"]["verdict"] == "holds"
    )
    assert "Corrected: Words alone. It was not tested" in str(report("Words alone"))
    assert not report(claim("...")(lambda t: 1 / 0)).passed
    with pytest.raises(mq.InputError, match="words or a claim"):
        report(lambda t: True)


def test_claims_need_two_classes():
    with pytest.raises(mq.InputError, match="needs two classes"):
        mq.claims.run(mq.Dataset([[0], [1], [2]], [0, 1, 2]))


@pytest.mark.parametrize("name", ["timestamps", "micro-units", "zero-w"])
def test_awkward_data_refutes_no_true_claim(name):
    for result in mq.claims.run(case_data(name)):
        assert result.verdict != "error", result.numbers
        assert result.correction is None or result.correction.verdict in ("holds", "untested"), result
        if result.verdict == "false" and result.condition_met:
            assert result.claim.name in FALSE


def test_a_counterexample_is_cut_down_from_large_data():
    @claim("No positive point has a first feature above 2")
    def bounded(t):
        return not ((t.y > 0) & (t.X[:, 0] > 2)).any()

    X = np.random.default_rng(0).normal(size=(500, 60)) + 2
    report = mq.claims.run(mq.Dataset(sp.csr_array(X), np.resize([0, 1], 500)), [bounded])
    assert (report[0].counterexample.n, report[0].counterexample.d) == (2, 1)
    assert "100 of 500 rows and 40 of 60 columns" in report.source


def test_conditions():
    def verdict(experiment):
        return mq.claims.run(claims=claim("...", "n is small")(experiment))[0]

    assert verdict(lambda t: Finding(t.n < 5, t.n < 4)).verdict == "conditional"
    unsaved = verdict(lambda t: Finding(t.n > 4 and t.d > 1, t.n > 3))
    assert (unsaved.verdict, unsaved.counterexample.n) == ("false", 4)
    assert not verdict(lambda t: Finding(False, met=False)).condition_met
    assert verdict(lambda t: None).verdict == "untested"
    assert verdict(lambda t: 0.5).verdict == "error"


def test_a_trial_is_exact():
    trial = Trial([[0], [3]], [-1, 1])
    assert list(3 * trial.hard.w) == [2] and list(trial.soft.margins) == [1, 1]


def test_the_command_line(cli, tmp_path):
    own = tmp_path / "own.py"
    own.write_text(
        "import marginqp as mq\n@mq.claims.claim('b is 0')\ndef no_intercept(t):\n    return t.soft.b == 0\n"
    )
    (tmp_path / "data.csv").write_text("x,class\n-1,no\n1,yes\n")
    run = cli("claims", "--claim", own, "--claim", "w_is_unique", "--json")
    assert run.code == 0 and [c["verdict"] for c in run.json["claims"]] == ["false", "holds"]
    assert (
        cli("claims", tmp_path / "data.csv", "--claim", own, "--json").json["claims"][0]["verdict"] == "holds"
    )
    own.write_text(own.read_text().replace("soft", "sfot"))
    run = cli("claims", "--claim", own, "--json")
    assert run.code == 1 and "line 4" in run.json["claims"][0]["numbers"]["error"]
    assert cli("claims", "--claim", "nonsense").code == 2
