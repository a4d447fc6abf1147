"""What each of our solvers promises beyond right answers."""

import _thread
import math
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info

import marginqp as mq
from marginqp.core.progress import listening
from marginqp.formulations import dual, hard_margin, l1, logistic, maximin, nu_svm, soft_margin, squared_hinge
from marginqp.solvers import monitor
from tests.support.cases import data_file
from tests.support.generators import dense, text_like

OURS = ["interior_point", "active_set", "smo", "subgradient"]
SMALL = mq.Dataset(*dense(200, 5))


@pytest.mark.parametrize("backend", OURS)
def test_a_history_brackets_the_optimum_and_closes_in(backend):
    best = mq.solve(soft_margin(C=1), SMALL).objective
    history = mq.solve(soft_margin(C=1), SMALL, backend, history=True).history
    assert len(history) > 2
    assert [step.seconds for step in history] == sorted(step.seconds for step in history)
    assert all(step.dual <= best * (1 + 1e-9) and step.primal >= best * (1 - 1e-9) for step in history)
    assert history[-1].gap < min(history[0].gap / 10, 1e-2)
    assert not mq.solve(soft_margin(C=1), SMALL, backend).history


@pytest.mark.parametrize("backend", [*OURS, "auto", "clarabel", "osqp", "scs", "highs"])
def test_a_time_limit_is_a_result(backend):
    data = mq.Dataset(*dense(3000, 20))
    solution = mq.solve(soft_margin(C=1), data, backend, time_limit=1e-6)
    assert solution.timed_out
    assert "time limit" in solution.message
    assert (
        solution.certificate.lower <= mq.solve(soft_margin(C=1), data).objective <= solution.certificate.upper
    )


@pytest.mark.parametrize("backend", OURS)
def test_progress_is_reported_and_ctrl_c_stops_the_work(backend, monkeypatch):
    monkeypatch.setattr(monitor, "_REPORT_SECONDS", 0)
    threads, messages = [library["num_threads"] for library in threadpool_info()], []

    def interrupt(message):
        messages.append(message)
        if threading.current_thread() is threading.main_thread():
            _thread.interrupt_main()
        else:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        mq.solve(soft_margin(C=1), SMALL, backend)
    assert len(messages) == 1
    assert [library["num_threads"] for library in threadpool_info()][: len(threads)] == threads


@pytest.mark.parametrize(
    ("formulation", "backend", "why"),
    [
        (maximin(), "osqp", "cone"),
        (logistic(), "smo", "quadratic"),
        (l1(), "active_set", "composite form"),
        (squared_hinge(), "subgradient", "hinge"),
    ],
)
def test_a_backend_says_what_it_cannot_take(formulation, backend, why):
    solution = mq.solve(formulation, SMALL, backend)
    assert (solution.status, solution.claimed_status) == ("failed", "unsupported")
    assert why in solution.message


def test_a_backend_says_when_it_cannot_honour_a_limit(monkeypatch):
    pytest.importorskip("piqp")
    monkeypatch.setattr("marginqp.backends.outside.CAN_FORK", False)
    assert "time limit" in mq.solve(soft_margin(), SMALL, "piqp", time_limit=5).message


def test_smo_never_holds_a_gram_matrix():
    data, formulation = mq.Dataset(*dense(8000, 5)), dual(C=1, kernel=mq.RBF(0.2))
    mq.solve(formulation, data.take(slice(2000)), "smo")  # compiles
    tracemalloc.start()
    solution = mq.solve(formulation, data, mq.SMO(cache_mb=10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (solution.status, solution.route) == ("optimal", ("smo (pairs): optimal",))
    assert peak < 8 * data.n**2 / 20


@pytest.mark.parametrize("backend", OURS)
def test_data_that_is_not_separable_ends_with_a_witness(backend):
    assert mq.solve(hard_margin(), mq.Dataset(*dense(2000, 6)), backend).status == "not_separable"


@pytest.mark.parametrize(
    "formulation",
    [soft_margin(C=C) for C in (1e-4, 1, 1e4)]
    + [soft_margin(intercept=False), logistic(), squared_hinge(), nu_svm()],
    ids=str,
)
@pytest.mark.parametrize("shape", ["tall", "sparse", "wide", "text"])
def test_auto_certifies_every_shape(shape, formulation):
    data = {
        "tall": lambda: mq.Dataset(*dense(20_000, 10)),
        "sparse": lambda: text_like(6000, 150),
        "wide": lambda: mq.Dataset(*dense(60, 3000)),
        "text": lambda: text_like(1500, 30_000),
    }[shape]()
    assert mq.solve(formulation, data).status == "optimal"


@pytest.mark.parametrize(
    ("C", "gamma"), [(1e-4, 0.2), (1e4, 0.2), (1, 1e-7), (1e4, 1e-4), (1, 1e3), (100, 5)]
)
def test_extreme_kernel_settings_certify(C, gamma):
    assert mq.solve(dual(C=C, kernel=mq.RBF(gamma)), mq.Dataset(*dense(2500, 5))).status == "optimal"


@pytest.mark.parametrize(
    "name", ["a9a", "spambase.data", "german.numer", "colon_alon.csv", "sofia_text.train"]
)
def test_unscaled_public_data_certifies(name):
    data = mq.read(data_file(name))
    assert [mq.solve(soft_margin(C=C), data).status for C in (1e-4, 1, 1e4)] == ["optimal"] * 3


def test_screening_changes_nothing():
    data = mq.Dataset(*dense(5000, 8))
    plain, screened = (
        mq.solve(soft_margin(), data, mq.InteriorPointBackend(screening=on)) for on in (False, True)
    )
    assert "screening" in screened.route[0]
    assert screened.w == pytest.approx(plain.w, rel=1e-10)
    assert screened.support.tolist() == plain.support.tolist()


def test_a_warm_start_saves_pivots():
    cold = mq.solve(soft_margin(C=1.05), SMALL, "active_set")
    warm = mq.solve(soft_margin(C=1.05), SMALL, "active_set", start=mq.solve(soft_margin(C=1), SMALL))
    assert warm.objective == pytest.approx(cold.objective, rel=1e-12)
    assert warm.iterations < cold.iterations / 5


def test_the_classroom_rule_is_the_one_taught():
    data = mq.Dataset(SMALL.X + [0, 0, 0, 0, 50], SMALL.y)  # noqa: RUF005
    w, b, a = np.zeros(5), 0.0, 0.001
    for _ in range(7):
        for x, y in zip(data.X, data.y, strict=True):
            w, b = (w - a * w, b) if y * (w @ x + b) >= 1 else (w - a * (w - y * x), b + a * y)
    solution = mq.solve(soft_margin(C=1 / data.n), data, mq.Subgradient("classroom", step=a, passes=7))
    assert solution.status == "inaccurate"
    assert (*solution.w, solution.b) == pytest.approx((*w, b), rel=1e-9)
    assert dict(solution.tables()[0].rows)["b"] == solution.b


@pytest.mark.parametrize("C", [0.001, 1, 30])
def test_the_averaged_rule_converges(C):
    few, many = (mq.solve(soft_margin(C=C), SMALL, mq.Subgradient(passes=passes)) for passes in (30, 10_000))
    assert many.certificate.gap < min(few.certificate.gap / 5, 2e-2)


def test_solves_in_threads_do_not_disturb_each_other():
    data = mq.Dataset(*dense(1200, 6))
    jobs = [(soft_margin(C=C), data, backend) for C in (0.1, 2) for backend in ("auto", "clarabel", "smo")]
    jobs += [(dual(C=3, kernel="rbf"), data), (l1(), data), (dual(C=math.inf), data), (logistic(), data)]
    alone = [mq.solve(*job) for job in jobs]
    threads = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: mq.solve(*job), jobs * 3))
    for first, second in zip(alone * 3, together, strict=True):
        assert second.status == first.status
        assert (second.objective or 0) == pytest.approx(first.objective or 0, rel=1e-8)
    assert [library["num_threads"] for library in threadpool_info()] == threads


@pytest.mark.parametrize("backend", ["auto", "interior_point"])
def test_a_smooth_loss_on_wide_data_is_solved_in_the_rows(backend):
    solution = mq.solve(squared_hinge(C=1e4), mq.Dataset(*dense(60, 2000)), backend)
    assert (solution.status, solution.iterations < 100) == ("optimal", True)


@pytest.mark.parametrize("levels", [300, 5000])
def test_one_hot_columns_beside_a_raw_one(levels):
    random, n = np.random.default_rng(0), 4500
    codes = [sp.eye_array(levels, format="csr")[random.integers(0, levels, n)] for _ in range(2)]
    income = random.lognormal(10, 1, (n, 1))
    X = sp.hstack([*codes, sp.csr_array(income), sp.csr_array((n, 5000))])
    data = mq.Dataset(X, np.log(income[:, 0]) + random.standard_normal(n) > 10)
    assert mq.solve(soft_margin(C=1), data, time_limit=60).status == "optimal"
