import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from markdown_it import MarkdownIt

import marginqp as mq
from marginqp.formulations import dual, hard_margin, hinge, l1, logistic, nu_svm, pinball, soft_margin
from tests.support.cases import case_data

ODD = ["a|b <i>$\\input{x} *c* [d](e)", '[x]_&#%^~`"\x1b\nhttp://a.b']
LINE = mq.Dataset([[-2], [2], [4], [-6]], [-1, 1, 1, 1], [3, 3, 1, 1])


def odd_table():
    data = mq.Dataset([[0.1, 0], [1, 1e-7], [2, 3], [5, 1]], ODD * 2, [3, 1, 2, 1], feature_names=ODD)
    return mq.worked(mq.solve(soft_margin(C=0.5), data))


def test_the_textbook_case():
    table = mq.worked(mq.solve(hard_margin(), case_data("textbook")))
    assert [point.functional_margin for point in table.points] == [3, 1, 1, 7, 1, 1, 5]
    assert table.points[0].geometric_margin == pytest.approx(3 / 8**0.5)
    assert "3/sqrt(8)" in str(table) and "3/sqrt(8)" in table._repr_html_()
    assert r"$\frac{3}{\sqrt{8}}$" in table.to_latex()


@pytest.mark.parametrize(
    "formulation", [soft_margin(C=0.25), hinge(lam=2), dual(C=0.25, kernel=LINE.X @ LINE.X.T)], ids=str
)
def test_every_role(formulation):
    table = mq.worked(mq.solve(formulation, LINE))
    assert table.exact == isinstance(formulation.kernel, mq.Linear)
    _, _, _, m, geometric, slack, alpha, role, *products, _, _ = zip(*table.points, strict=True)
    assert role == ("on the margin", "on the margin", "outside", "misclassified")
    assert np.array([m, geometric, slack], float) == pytest.approx(
        np.array([[1, 1, 2, -3], [2, 2, 4, -6], [0, 0, 0, 4]]), abs=1e-7
    )
    assert alpha[-1] == 0.25 and np.array(products, float) == pytest.approx(0, abs=1e-7)


def test_rows_inside_and_rows_of_no_weight():
    table = mq.worked(mq.solve(soft_margin(C=0.125), case_data("zero-weight")))
    found = [(point.row, point.role, point.slack) for point in table.points]
    assert found == [(1, "inside", Fraction(3, 4)), (2, "inside", Fraction(3, 4))]


def test_no_plane():
    assert mq.worked(mq.solve(soft_margin(), case_data("zero-w"))).points[0].geometric_margin is None
    assert "one point, (1/2, 1/2)" in str(mq.worked(mq.solve(hard_margin(), case_data("xor"))))


def test_a_given_plane_is_laid_out_as_it_stands():
    data = case_data("textbook")
    table = mq.worked(mq.audit(soft_margin(), data, w=[-1, 1], b=0.1).solution)
    margins = [Fraction(tenths, 10) for tenths in (11, 1, 1, 31, 9, 9, 29)]
    assert table.exact and [point.functional_margin for point in table.points] == margins
    assert [point.role for point in table.points[:2]] == ["outside", "inside"]
    assert "w = (-1, 1), b = 1/10" in str(table) and "Not certified" in str(table)
    computed = mq.worked(mq.audit(hard_margin(), data, w=[-1 / 3, 1], b=0).solution)
    assert not computed.exact and computed.points[1].functional_margin == pytest.approx(4 / 3)


@pytest.mark.parametrize(
    "formulation", [pinball(tau=0.1), nu_svm(nu=0.3), l1(), nu_svm(kernel="rbf")], ids=str
)
def test_other_losses_close_their_gaps(formulation):
    solution = mq.solve(formulation, case_data("textbook"))
    table = mq.worked(solution)
    assert table.exact == isinstance(formulation.kernel, mq.Linear)
    assert [point.product for point in table.points] == pytest.approx([0] * 7, abs=0 if table.exact else 1e-7)
    assert "on the margin" in [point.role for point in table.points]
    if table.exact and formulation.name != "l1":
        margins = [float(point.functional_margin) for point in table.points]
        assert margins == pytest.approx(solution.margins, abs=1e-6)


def test_the_latex_is_mathematics():
    text = mq.worked(mq.solve(soft_margin(C=0.3), case_data("textbook"))).to_latex()
    assert r"$\alpha_i(m_i - 1 + \xi_i)$" in text and r"$\frac{3}{10}$" in text and r"$w = (-\frac{" in text
    assert "sqrt(" not in text and "textasciitilde" not in text and " xi " not in text


def test_text_stays_text():
    table = odd_table()
    page = MarkdownIt().enable("table").render(table.to_markdown())
    assert page.count("<td>") == 4 * len(table.table.columns)
    assert "a|b &lt;i&gt;$\\input{x} *c* [d](e)" in page and "<a" not in page
    assert "<i>" not in table._repr_html_() and "\x1b" not in str(table) + table.to_latex()
    assert r"\input" not in table.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    odd_table().save(tmp_path / "table.tex")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "table"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_refusals(tmp_path):
    with pytest.raises(mq.InputError, match="no slack"):
        mq.worked(mq.solve(logistic(), LINE))
    with pytest.raises(mq.TooLargeError, match="is 200"):
        mq.worked(mq.solve(soft_margin(), case_data("cancer-raw")))
    with pytest.raises(mq.InputError, match=r"\.md or \.tex"):
        odd_table().save(tmp_path / "table.pdf")


def test_the_command_line(cli, tmp_path):
    (tmp_path / "data.csv").write_text("x,class\n1,no\n3,yes\n")
    run = cli("solve", tmp_path / "data.csv", "--save-worked", tmp_path / "table.md", "--json")
    assert [point["alpha"] for point in run.json["worked"]["points"]] == [0.5, 0.5]
    assert "| 1 | 3 | yes | +1 | 1 | 1 | 0 | 1/2 | on the margin |" in (tmp_path / "table.md").read_text()
    assert "on the margin" in cli("solve", tmp_path / "data.csv", "--worked").out
