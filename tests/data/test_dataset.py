"""A data set holds its own copy of what it was given."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import marginqp as mq


@pytest.mark.parametrize("rows", [4, 2**15 + 2], ids=["small", "over 256 MiB"])
def test_a_later_change_does_not_reach_the_data(rows):
    X = np.zeros((rows, 1024))
    data = mq.Dataset(X, np.arange(rows) % 2)
    X[0, 0] = 1
    assert data.X[0, 0] == 0


def test_a_sparse_matrix_is_tidied_in_the_copy_alone():
    with_zero = sp.csr_array(([0.0, 2, 1, 3], [1, 0, 1, 1], [0, 1, 2, 3, 4]), shape=(4, 2))
    assert (mq.Dataset(with_zero, [0, 0, 1, 1]).X.nnz, with_zero.data.tolist()) == (3, [0, 2, 1, 3])


@pytest.mark.parametrize("holder", [pa.table, pa.record_batch, pd.DataFrame])
def test_a_table_gives_its_column_names(holder):
    table = holder({"column_names": [1, 2], "select": [0.5, 4]})
    for data in (mq.Dataset(table, [0, 1]), mq.Dataset(np.eye(2), [0, 1]).replace(X=table)):
        assert (data.feature_names, data.X.tolist()) == (("column_names", "select"), [[1, 0.5], [2, 4]])


def test_derived_data_leaves_its_parent_alone():
    data = mq.Dataset([[0.0], [4]], ["a", "b"]).standardized()
    assert data.features.tolist() == [[-1], [1]]
    other = data.replace(weights=[2, 3], positive="a")
    assert (other.y.tolist(), other.weights.tolist(), other.labels.tolist()) == ([1, -1], [2, 3], ["a", "b"])
    assert (data.y.tolist(), data.weights.tolist()) == ([-1, 1], [1, 1])
    assert data.unscaled().features.tolist() == [[0], [4]]
    assert data.replace(X=[[2.0], [6]]).features.tolist() == [[0], [2]]
