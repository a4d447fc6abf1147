"""`mq.read` against the libraries' own readers: python -m tests.benchmarks.reading [ROWS]

Medians of interleaved runs, from a file in the page cache to a float64 matrix.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import marginqp as mq


def by_arrow(path, delimiter=",", decimal="."):
    table = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter),
        convert_options=pyarrow.csv.ConvertOptions(decimal_point=decimal),
    )
    return np.column_stack([column.to_numpy() for column in table.columns[:-1]])


def compare(title, contenders, runs=3):
    wall, cpu = ({name: [] for name in contenders} for _ in range(2))
    for _ in range(runs):
        for name, run in contenders.items():
            began = time.perf_counter(), time.process_time()
            run()
            wall[name].append(time.perf_counter() - began[0])
            cpu[name].append(time.process_time() - began[1])
    print(title)
    for name in contenders:
        print(
            f"  {name:22} {statistics.median(wall[name]):6.2f} s, {statistics.median(cpu[name]):6.2f} s CPU"
        )


def main(folder, n):
    X = np.random.default_rng(0).normal(size=(n, 50))
    y = (X[:, 0] > 0).astype(int)
    plain, continental, sparse, small = (folder / name for name in ("a.csv", "b.csv", "c.svm", "d.csv"))
    pyarrow.csv.write_csv(pa.table({f"x{k}": X[:, k] for k in range(50)} | {"label": y}), plain)
    continental.write_bytes(plain.read_bytes().translate(bytes.maketrans(b",.", b";,")))
    dump_svmlight_file(X, y, str(sparse), zero_based=False)
    small.write_text("a,b,label\n1.5,2,no\n2.5,1,yes\n")
    assert np.array_equal(mq.read(plain).X, X) and np.array_equal(mq.read(continental).X, X)
    compare(
        f"CSV, {n:,} x 50",
        {
            "marginqp": lambda: mq.read(plain),
            "pyarrow": lambda: by_arrow(plain),
            "pandas": lambda: pd.read_csv(plain).to_numpy(),
        },
    )
    compare(
        "with semicolons and decimal commas",
        {"marginqp": lambda: mq.read(continental), "pyarrow": lambda: by_arrow(continental, ";", ",")},
    )
    compare(
        "LIBSVM", {"marginqp": lambda: mq.read(sparse), "scikit-learn": lambda: load_svmlight_file(sparse)}
    )
    scripts = {"marginqp": "import marginqp; marginqp.read", "pandas": "import pandas; pandas.read_csv"}
    compare(
        "a small file in a new process (wall time only)",
        {
            name: lambda script=script: subprocess.check_call(
                [sys.executable, "-c", f"{script}({str(small)!r})"]
            )
            for name, script in scripts.items()
        },
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
