"""The solvers and the audit evaluate a kernel separately, so a bug in either one stops the certificate."""

from dataclasses import replace

import numpy as np
import pytest

import marginqp as mq
from marginqp.certify.kernel import scores
from marginqp.certify.kernel.products import Products
from marginqp.data import kernels, tiles
from marginqp.data.sample import Sample
from marginqp.formulations import soft_margin

each_kernel = pytest.mark.parametrize("kernel", [mq.RBF(0.5), mq.Polynomial(2, 0.5)], ids=repr)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    return mq.Dataset(X, (X**2).sum(axis=1) + rng.normal(size=60) > 3)


def solved(data, kernel, backend):
    return mq.solve(soft_margin(kernel=kernel), data, backend=backend)


@each_kernel
@pytest.mark.parametrize("backend", ["auto", "smo", "interior_point"])
def test_a_bug_in_the_solvers_kernel_is_caught(data, kernel, backend, monkeypatch):
    assert solved(data, kernel, backend).certificate.passed

    def off(kernel):
        return replace(kernel, gamma=1.01 * kernel.gamma)

    call, start = type(kernel).__call__, tiles.Tiles.__init__
    monkeypatch.setattr(type(kernel), "__call__", lambda self, *rows: call(off(self), *rows))
    monkeypatch.setattr(tiles.Tiles, "__init__", lambda self, kernel, *rows: start(self, off(kernel), *rows))
    assert solved(data, kernel, backend).status == "inaccurate"


@each_kernel
def test_a_bug_in_the_audits_kernel_is_caught(data, kernel, monkeypatch):
    right = solved(data, kernel, "smo")
    assert right.certificate.passed
    start = Products.__init__
    monkeypatch.setattr(
        Products, "__init__", lambda self, X, *rest, **named: start(self, 1.01 * X, *rest, **named)
    )
    rejected = solved(data, kernel, "smo")
    assert rejected.status == "inaccurate"
    assert rejected.alpha == pytest.approx(right.alpha, abs=1e-4)


@each_kernel
@pytest.mark.parametrize("precise", [False, True])
def test_the_audit_reads_only_the_kernels_parameters(data, kernel, precise, monkeypatch):
    sample, coefficients = Sample.of(data, kernel), np.arange(60.0)
    K = kernel(sample.X, sample.X)
    for owner, name in [(type(kernel), "__call__"), (type(kernel), "diagonal"), (tiles.Tiles, "__init__")]:
        monkeypatch.setattr(owner, name, None)
    monkeypatch.setattr(kernels, "squared_norms", None)
    assert scores.kernel_scores(sample, coefficients, precise)[0] == pytest.approx(K @ coefficients)
    assert scores.kernel_diagonal_bound(sample) == pytest.approx(K.diagonal())
