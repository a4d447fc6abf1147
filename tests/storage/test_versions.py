"""Files that 0.1.0 wrote for standardised data, and labels of types that JSON lacks."""

import json
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import marginqp as mq
from marginqp.formulations import dual
from tests.support import STORED

STANDARDISED = STORED / "standardised"
ROWS = np.loadtxt(STANDARDISED / "rows.csv", delimiter=",")
X, Y = ROWS[:, :3], ROWS[:, 3].astype(int)


@pytest.mark.parametrize("name", ["linear", "sparse", "l1", "rbf"])
def test_a_released_solution_predicts_alike_and_passes(name, tmp_path):
    scores = json.loads((STANDARDISED / "scores.json").read_text())[name]
    data = mq.Dataset(sp.csr_array(X) if name == "sparse" else X, Y)
    mq.save(old := mq.load(STANDARDISED / f"{name}.json"), tmp_path / "again.json")
    for saved in (old, mq.load(tmp_path / "again.json")):
        assert saved.decision_function(X) == pytest.approx(scores, abs=1e-12)
        assert saved.audit(data).passed and saved.audit(data.standardized()).passed
        assert name == "rbf" or X @ saved.w + saved.b == pytest.approx(scores, abs=1e-10)


@pytest.mark.parametrize("name", ["linear", "sparse", "rbf"])
def test_a_released_proof_holds(name):
    data = mq.Dataset(sp.csr_array(X) if name == "sparse" else X, Y)
    # The saved scaling, since the last bit of a mean depends on the BLAS.
    scaled = data.standardized(mq.load(STANDARDISED / f"{name}.json").scaling)
    assert mq.recheck(STANDARDISED / f"{name}-proof.json", scaled)
    assert not mq.recheck(STANDARDISED / f"{name}-proof.json", data)


@pytest.mark.parametrize(
    "pair",
    [
        np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]"),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[D]"),
        np.array([1, 5], "timedelta64[ns]"),
        [date(2020, 1, 1), date(2021, 6, 30)],
        [datetime(2020, 1, 1), datetime(2020, 1, 1, 12, 30)],
        pd.to_datetime(["2020-01-01", "2021-06-30"], utc=True),
        [time(9), time(17)],
        [Decimal("0.10"), Decimal("2.5")],
    ],
    ids=lambda pair: repr(pair[0]),
)
def test_labels_come_back_as_they_went(pair, tmp_path):
    labels = np.asarray(pair)[(Y > 0).astype(int)]
    data = mq.Dataset(X, labels, positive=pair[0]).standardized().take(np.arange(9))
    solution = mq.solve(dual(), data)
    mq.save(solution, tmp_path / "s.json")
    saved = mq.load(tmp_path / "s.json")
    assert saved.classes.dtype == labels.dtype and saved.classes[1] == pair[0]
    assert (saved.predict(X) == solution.predict(X)).all()
    assert saved.audit(mq.Dataset(X[:9], labels[:9])).passed


@pytest.mark.parametrize("label_type", ["date", "object", "datetime64[D]"])
def test_labels_of_the_wrong_type_are_damage(label_type, tmp_path):
    document = mq.load(STANDARDISED / "linear.json").to_dict() | {
        "classes": ["a", "b"],
        "label_type": label_type,
    }
    (tmp_path / "s.json").write_text(json.dumps(document))
    with pytest.raises(mq.InputError, match="damaged"):
        mq.load(tmp_path / "s.json")
