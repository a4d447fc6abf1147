"""The benchmark's data: CSV columns are standardised, and svmguide1 is scaled to [-1, 1]."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import zoom
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale

from tests.support.generators import dense

LINEAR = ["spambase.data", "magic04.data", "a9a", "w8a", "dense 20000 x 50", "dense 200000 x 50"]
WIDE = ["colon_alon.csv", "sofia_text.train"]
#: name -> (C, gamma)
RBF = {
    "svmguide1": (2, 2),
    "spambase.data": (10, 1 / 57),
    "phishing": (10, 0.05),
    "magic04.data": (10, 0.1),
    "a9a": (1, 0.05),
    "w8a": (10, 0.05),
}


def load(name, raw=False):
    """(X, y) with y in {-1, +1}."""
    if name.startswith("dense"):
        return dense(*map(int, name.split()[1::2]))
    path = Path(os.environ["MARGINQP_DATA"]) / name
    if path.suffix in (".csv", ".data"):
        table = pd.read_csv(path, header=0 if name.startswith("colon") else None)
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
        X = np.ascontiguousarray(
            X if raw else (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0), 1)
        )
    else:
        X, y = load_svmlight_file(path, zero_based=False)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    if name == "svmguide1" and not raw:
        X = X.toarray()
        X = 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0) - 1
    return X, np.where(y == max(y), 1.0, -1.0)


def unseen():
    """name -> (X, y), for sets that no solver setting was chosen on."""
    wine = pd.read_csv(Path(os.environ["MARGINQP_DATA"]) / "winequality-white.csv", sep=";").to_numpy()
    digits, digit = load_digits(return_X_y=True)
    return {
        "winequality-white, 6 and above": (scale(wine[:, :-1]), np.where(wine[:, -1] >= 6, 1.0, -1.0)),
        "digits, odd against even": (scale(digits), np.where(digit % 2, 1.0, -1.0)),
        "svmguide3": load("svmguide3"),
        "segment, three of seven classes": _split("segment", lambda name: name.isin(sorted(set(name))[::3])),
        "dna, no junction": _split("dna", lambda name: name == "n"),
    }


def large():
    """name -> (X, y), with 7,000 to 21,000 rows, that no solver setting was chosen on."""
    return {
        "cadata, above the median": _split("cadata", lambda target: target > target.median()),
        "cpusmall, above the median": _split("cpusmall", lambda target: target > target.median()),
        "usps, 5 and above": _split("usps", lambda digit: digit >= 5),
    }


def images():
    """5,000 usps digits, enlarged and framed to 784 pixels, odd against even."""
    table = pd.read_csv(Path(os.environ["MARGINQP_DATA"]) / "more" / "usps.csv.gz").to_numpy()[:5000]
    pixels = np.clip(zoom((table[:, :-1].reshape(-1, 16, 16) + 1) / 2, (1, 1.25, 1.25), order=1), 0, 1)
    framed = np.pad(pixels * (pixels >= 0.05), ((0, 0), (4, 4), (4, 4)))
    return framed.reshape(-1, 784), np.where(table[:, -1] % 2, 1.0, -1.0)


def clusters():
    """20,000 x 16 in 400 clusters that overlap, so that thousands of multipliers end inside the box."""
    random = np.random.default_rng(1)
    centres, cluster = random.normal(size=(400, 16)), random.integers(400, size=20_000)
    return scale(centres[cluster] + 0.75 * random.normal(size=(20_000, 16))), np.where(cluster % 2, 1.0, -1.0)


def texts():
    """name -> (X, y), in tf-idf."""
    counts, topic = load_svmlight_file(Path(os.environ["MARGINQP_DATA"]) / "more" / "r8")
    r8, common = TfidfTransformer().fit_transform(counts), np.argsort(-np.bincount(topic.astype(int)))
    r8.indices, r8.indptr = r8.indices.astype(np.int32), r8.indptr.astype(np.int32)
    sofia, label = load("sofia_text.test")
    return {
        "r8, second topic": (r8, np.where(topic == common[1], 1.0, -1.0)),
        "r8, fifth topic": (r8, np.where(topic == common[4], 1.0, -1.0)),
        "sofia_text.test": (TfidfTransformer().fit_transform(sofia), label),
        "rcv1_small": load("more/rcv1_small"),
    }


def _split(name, is_positive):
    table = pd.read_csv(next((Path(os.environ["MARGINQP_DATA"]) / "more").glob(f"{name}.csv*")))
    return scale(table.iloc[:, :-1].to_numpy(float)), np.where(is_positive(table.iloc[:, -1]), 1.0, -1.0)
