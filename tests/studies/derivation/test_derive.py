import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import marginqp as mq
from marginqp.cli import main
from marginqp.formulations import CATALOGUE, dual, hinge, hulls_dual, soft_margin
from marginqp.studies.derivation import branches, lagrange
from marginqp.studies.derivation.page import LatexWriter
from tests.support.generators import gaussians

from .papers import PAPERS, generalised_dwd, p_loss, proximal, reject_option

RANDOM = np.random.default_rng(5)
LABELS = np.where(np.arange(24) < 13, 1, -1)
DATA = mq.Dataset(gaussians(LABELS, 4, 0.6, RANDOM), LABELS)


def optimum(formulation, data=DATA):
    problem = formulation.problem(data)
    with np.errstate(invalid="ignore"):
        problem.solve(cp.CLARABEL)
    assert problem.status == "optimal"
    return problem.solution.opt_val


def test_the_soft_margin_reads_like_a_textbook():
    text = " ".join(str(mq.derive(soft_margin, weights=False)).split())
    expected = [
        "minimise |w|^2 / 2 + C sum_i xi_i subject to y_i (w.x_i + b) >= 1 - xi_i",
        "L = |w|^2 / 2 + C sum_i xi_i - sum_i alpha_i (y_i (w.x_i + b) + xi_i - 1) - sum_i mu_i xi_i",
        "in w: w = sum_i alpha_i y_i x_i in b: sum_i alpha_i y_i = 0 in xi_i: alpha_i + mu_i = C",
        "maximise sum_i alpha_i - (1/2) sum_i sum_j alpha_i alpha_j y_i y_j K(x_i, x_j)",
        "subject to 0 <= alpha_i <= C for all i sum_i alpha_i y_i = 0",
        "alpha_i = 0: y_i (w.x_i + b) >= 1",
        "alpha_i = C: y_i (w.x_i + b) <= 1",
        "b = y_i - w.x_i",
        "f(x) = sum_i alpha_i y_i K(x_i, x) + b",
    ]
    places = [text.index(formula) for formula in expected]
    assert places == sorted(places)


@pytest.mark.parametrize("family", PAPERS, ids=repr)
def test_the_dual_of_a_published_primal_has_its_optimum(family):
    derived = mq.derive(family)
    assert str(derived).count("\n\n") == 6
    for intercept in (True, False):
        assert optimum(derived.dual(intercept=intercept)) == pytest.approx(
            optimum(family(intercept=intercept)), rel=1e-6, abs=1e-7
        )


@pytest.mark.parametrize("name", ["soft_margin", "dual", "logistic", "elastic_net", "l1"])
def test_what_is_derived_is_solved_and_certified(name):
    weighted = mq.Dataset(DATA.X, DATA.y, np.linspace(0.5, 2, DATA.n))
    given, derived = (mq.solve(f(), weighted) for f in (CATALOGUE[name], mq.derive(CATALOGUE[name]).dual))
    assert derived.status == "optimal"
    assert derived.objective == pytest.approx(given.objective, rel=1e-6)
    assert derived.w == pytest.approx(given.w, abs=1e-3)


def test_multipliers_that_share_a_cap_say_nothing_at_their_ends():
    ranges = str(mq.derive(reject_option)).split("5. The KKT")[1]
    assert "0 < alpha_i < C s_i - beta_i:" in ranges and "alpha_i = 0:" not in ranges


def test_the_derived_dual_takes_a_kernel_only_where_the_primal_does():
    derived = mq.derive(soft_margin).dual(C=3, kernel=mq.RBF(0.5))
    assert mq.solve(derived, DATA).objective == pytest.approx(
        mq.solve(dual(C=3, kernel=mq.RBF(0.5)), DATA).objective
    )
    assert "K(" not in str(mq.derive(CATALOGUE["l1"]))


def test_the_derived_problem_follows_every_branch():
    derived = mq.derive(hinge).dual
    for parameters in ({}, {"C": 3}, {"lam": 0.2}):
        assert optimum(derived(**parameters)) == pytest.approx(optimum(hinge(**parameters)), rel=1e-6)
    with pytest.raises(mq.InputError, match="C or lam, not both"):
        derived(C=1, lam=1).problem(DATA)
    apart = mq.Dataset(DATA.X + 3 * LABELS[:, None], LABELS)
    for family, parameters in (
        (dual, {"C": math.inf}),
        (dual, {"C": 0.01}),
        (hulls_dual, {}),
        (hulls_dual, {"mu": 0.2}),
    ):
        found = optimum(mq.derive(family).dual(**parameters), apart)
        assert found == pytest.approx(optimum(family(**parameters), apart), rel=1e-6)
    assert (
        "lam" in str(mq.derive(hinge(lam=1)))
        and "b" not in str(mq.derive(soft_margin(intercept=False))).split()
    )


def test_the_derived_problem_refuses_what_it_was_not_derived_for():
    @mq.formulation
    def capped(m, C=1.0):
        return cp.Problem(cp.Minimize(cp.sum_squares(m.w) + min(C, 50) * cp.sum(cp.pos(1 - m.margins))))

    for family, parameters, words in ((capped, {"C": 60}, "C <= 50"), (p_loss, {"p": 2}, "p = 3")):
        derived = mq.derive(family)
        assert words in str(derived)
        with pytest.raises(mq.InputError, match="derived for"):
            derived.dual(**parameters).problem(DATA)
    with pytest.raises(mq.InputError, match=r"never reads m\.weights"):
        mq.solve(mq.derive(soft_margin, weights=False).dual(), mq.Dataset(DATA.X, DATA.y, np.arange(1, 25)))


def test_an_array_with_an_entry_for_each_row_is_an_indexed_symbol():
    @mq.formulation
    def targets(m, t, C=1.0):
        return cp.Problem(
            cp.Minimize(cp.sum_squares(m.w) / 2 + C * cp.sum_squares(m.X @ m.w + m.b - m.per_row(t)))
        )

    t = RANDOM.normal(size=DATA.n)
    derived = mq.derive(targets(t=t))
    assert "t_i" in str(derived) and "y_i" not in str(derived)
    assert optimum(derived.dual(t=t)) == pytest.approx(optimum(targets(t=t)), rel=1e-6)


@pytest.mark.parametrize(
    ("penalty", "named"),
    [
        (lambda m: cp.log_sum_exp(-m.margins), "log_sum_exp"),
        (lambda m: cp.sum_largest(cp.pos(1 - m.margins), 3), "sum_largest"),
        (lambda m: cp.square(m.w[0]), r"w\[0\]"),
        (lambda m: np.arange(m.n) @ cp.pos(1 - m.margins), "array that cannot be followed"),
        (lambda m: float(m.n) ** 0.3 * cp.sum(cp.pos(1 - m.margins)), "changes with the data"),
        (lambda m: cp.sum(cp.exp(cp.exp(-m.margins))), "inside another loss"),
    ],
)
def test_what_cannot_be_derived_is_named(penalty, named):
    family = mq.formulation(lambda m: cp.Problem(cp.Minimize(cp.sum_squares(m.w) + penalty(m))))
    with pytest.raises(mq.InputError, match=f"{named}.*dualize"):
        mq.derive(family)


def test_a_wrong_derivation_is_not_shown(monkeypatch):
    def slipping(change):
        monkeypatch.setattr(branches, "dualized", lambda found: change(lagrange.dualized(found)))

    slipping(lambda d: replace(d, dual=replace(d.dual, constraints=d.dual.constraints[:-1])))
    with pytest.raises(mq.InputError, match="optimum on test data"):
        mq.derive(soft_margin)
    slipping(lambda d: replace(d, formulas={**d.formulas, d.primal.w: -d.formulas[d.primal.w]}))
    with pytest.raises(mq.InputError, match="formula for w"):
        mq.derive(soft_margin)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_and_fits_the_page(tmp_path):
    @mq.formulation
    def odd_names(m, λ=1.0, my_C2=2.0):
        xi = cp.Variable(m.n, name="$\\bad{")
        return cp.Problem(
            cp.Minimize(λ * cp.sum_squares(m.w) + my_C2 * 1e-7 * cp.sum(xi)), [m.margins >= 1 - xi, xi >= 0]
        )

    derivable = [family for family in CATALOGUE.values() if family.kind != "multiclass"]
    pages = [mq.derive(family).to_latex() for family in (*derivable, proximal, odd_names)]
    document = (
        mq.derive(soft_margin)
        .to_latex(document=True)
        .replace("\\end{document}", "".join(pages) + "\\end{document}")
    )
    (tmp_path / "all.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout


def test_latex_keeps_two_numbers_apart():
    assert r"3 \cdot 2^{1/3}" in mq.derive(generalised_dwd).to_latex()


def test_saving(tmp_path):
    derived = mq.derive(soft_margin)
    for name in ("d.tex", "d.md", "d.txt", "d.json", "d.py"):
        derived.save(tmp_path / name)
    assert (tmp_path / "d.md").read_text() == derived._repr_markdown_()
    assert LatexWriter(True).body(derived.steps[3]) in (tmp_path / "d.tex").read_text()
    saved = mq.formulations.lookup(str(tmp_path / "d.py"))
    assert optimum(saved(C=2)) == pytest.approx(optimum(soft_margin(C=2)), rel=1e-6)
    with pytest.raises(mq.InputError, match="would be overwritten"):
        mq.derive(saved).save(tmp_path / "d.py")
    with pytest.raises(mq.InputError, match=r"\.tex"):
        derived.save(tmp_path / "d.pdf")


def test_the_command(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["derive", *arguments])
        return stopped.value.code, capfd.readouterr().out

    status, text = run("soft_margin", "--no-weights")
    assert status == 0 and "0 <= alpha_i <= C " in text
    status, text = run("dual", "-p", "C=inf", "--json")
    assert status == 0 and json.loads(text)["derived"] == "primal"
    assert "xi" not in json.loads(text)["steps"][3]["text"]
    assert run("nothing")[0] == 2


def test_solving_and_help_do_not_load_sympy():
    code = (
        "import sys, marginqp as mq, marginqp.cli.commands.derive\n"
        "mq.solve(mq.formulations.soft_margin(), mq.Dataset([[0], [1]], [-1, 1]), backend='clarabel')\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
