"""LIBSVM and clean CSV files."""

from os import PathLike
from pathlib import Path
from typing import Any

from marginqp.core.dataset import Dataset
from marginqp.core.errors import InputError


def read(path: str | PathLike[str], label: str | int | None = None, positive: Any = None) -> Dataset:
    """Read a LIBSVM file, or a CSV file whose `label` column (the last by default) holds the classes."""
    import pandas as pd
    from sklearn.datasets import load_svmlight_file

    try:
        first = Path(path).read_text().partition("\n")[0]
        if "," not in first:
            X, y = load_svmlight_file(path, zero_based=False)
        else:
            named = pd.to_numeric(first.split(","), errors="coerce")
            X = pd.read_csv(path, header=0 if pd.isna(named).all() else None)
            y = X.pop(label if isinstance(label, str) else X.columns[-1 if label is None else label])
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return Dataset(X, y if positive is None else y == positive)


def demo_data() -> Dataset:
    """Two cultivars of the UCI wine data that scikit-learn ships, unscaled."""
    from sklearn.datasets import load_wine

    wine = load_wine()
    rows = wine.target < 2
    return Dataset(wine.data[rows], wine.target_names[wine.target[rows]], feature_names=wine.feature_names)
