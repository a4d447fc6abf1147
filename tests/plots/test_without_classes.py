import numpy as np
import pytest
from matplotlib.figure import Figure

import marginqp as mq
from marginqp.formulations import one_class, svr

X = np.random.default_rng(0).normal(size=(40, 3))
T = np.sin(2 * X[:, 0]) + X[:, 1] / 5


def drawn(solution, **options):
    ax = mq.plots.boundary(solution, Figure().add_subplot(), **options)
    return {artist.get_gid(): artist for artist in ax.get_children()}


@pytest.mark.parametrize("d", [1, 3])
def test_a_fit_rings_its_support_vectors(d):
    solution = mq.solve(svr(kernel="rbf"), mq.Dataset(X[:, :d], T, kind="regression").standardized())
    marks = drawn(solution)
    places = np.column_stack([X[:, 0], T] if d == 1 else [T, solution.predict(X)])
    assert np.allclose(marks["rings"].get_offsets(), places[solution.support])
    x, y = marks["fit"].get_data()
    assert np.allclose(y, solution.predict(x[:, None]) if d == 1 else x)
    for picture in (mq.plots.losses, mq.plots.slackness, mq.plots.witness):
        with pytest.raises(mq.InputError, match="needs two classes"):
            picture(solution)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_one_class_is_outlined_where_f_is_zero(d):
    solution = mq.solve(one_class(nu=0.2, kernel="rbf"), mq.Dataset(X[:, :d]))
    marks = drawn(solution)
    outline = marks["boundary"].get_paths()[0].vertices
    assert np.abs(outline[:, 0] if d == 3 else solution.decision_function(outline[:, :d])).max() < 0.01
    assert len(marks["outlier"].get_offsets()) == (solution.decision_function(X[:, :d]) < -1e-5).sum()
