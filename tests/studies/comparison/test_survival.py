"""Solvers that hang, crash or exhaust memory; runs that are killed; and saved runs."""

import dataclasses
import importlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

import marginqp as mq
from marginqp.core.progress import listening
from marginqp.formulations import dual, soft_margin
from marginqp.studies.comparison.pickling import digest_of
from marginqp.studies.comparison.result import Comparison
from marginqp.studies.comparison.rows import Row
from tests.support import ROOT, STORED
from tests.support import mock_solvers as mocks
from tests.support.generators import blobs
from tests.support.mock_solvers import calls, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the mocks call libc")
PRICES = [1.0, 2.0, 3.0, 4.0]


def ended(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_fault_is_one_row_and_the_run_goes_on():
    def asks_too_much(X):
        return bytearray(2**31)

    backends = [mocks.raises, mocks.crashes, mocks.exhausts_memory, asks_too_much, mocks.right]
    rows = mq.compare(soft_margin(), blobs(), backends, memory_limit=64).rows
    assert [row.ended for row in rows] == ["error", "crashed", "memory_limit", "memory_limit", "finished"]
    assert [row.status for row in rows] == ["failed"] * 4 + ["optimal"]
    assert "no licence" in rows[0].message and "signal 11" in rows[1].message
    assert 64 < rows[2].added_mib < 400
    assert rows[4].cold_seconds > 0


def test_a_hang_is_one_row_and_the_run_goes_on():
    backends = [mocks.hangs, mq.contender(mocks.says_zero)]
    hung, after = mq.compare(soft_margin(), blobs(), backends, time_limit=0.5).rows
    assert (hung.ended, hung.status, hung.claimed_status) == ("time_limit", "failed", "no answer")
    assert after.objective == 24


def test_resuming_after_kill_9_completes_the_same_grid(tmp_path):
    """The script has no main guard, and defines its formulation in __main__."""
    saved, script = tmp_path / "run.jsonl", tmp_path / "script.py"
    script.write_text(f"""
import marginqp as mq
from marginqp.formulations import soft_margin
from tests.support.generators import blobs
from tests.support.mock_solvers import gated

@mq.formulation
def mine(m, C=1.0):
    return soft_margin.declare(m, C)

backends = [gated({str(tmp_path)!r}, pause_at=3), "clarabel"]
grid = [mine(C=C) for C in {PRICES}], {{"a": blobs()}}, backends
result = mq.compare(*grid, time_limit=200, accuracies=1e-6, modes="driven", save={str(saved)!r})
print(*(row.status for row in result.rows))
""")
    command = {"args": [sys.executable, script], "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with subprocess.Popen(**command) as run:
        try:
            ((_, worker, _),) = wait_until(lambda: [call for call in calls(tmp_path) if call[0] == 3])
        finally:
            run.send_signal(signal.SIGKILL)
    wait_until(lambda: ended(worker), 30)  # no orphan is left
    before, earlier_calls = saved.read_bytes(), len(calls(tmp_path))
    assert [row.row for row in Comparison.load(saved).rows] == [0, 1, 2, 3]
    assert not Comparison.load(saved).passed

    saved.write_bytes(before + b'{"row": {"row": 4, "data')  # as if the kill had cut a line short
    (tmp_path / "open").touch()
    assert subprocess.run(**command, capture_output=True, text=True).stdout.split() == ["optimal"] * 8
    assert saved.read_bytes().startswith(before)
    entries = [json.loads(line) for line in saved.read_text().splitlines()]
    assert [entry["row"]["row"] for entry in entries if "row" in entry] == list(range(8))
    assert {call[0] for call in calls(tmp_path)[earlier_calls:]} == {3, 4}


def test_an_interrupted_run_keeps_its_rows_though_no_file_was_named(tmp_path):
    def interrupt(message):
        if any(call[0] == 3 for call in calls(tmp_path)):
            assert " 2/4 " in message
            raise KeyboardInterrupt

    grid = [soft_margin(C=C) for C in PRICES], blobs(), mocks.gated(str(tmp_path), pause_at=3), 200
    with pytest.raises(KeyboardInterrupt) as stop, listening(interrupt):
        mq.compare(*grid)
    assert ended(calls(tmp_path)[-1][1])
    path = Path(stop.value.__notes__[0].removeprefix("2 of 4 runs are in ").partition(". Save")[0])

    with ThreadPoolExecutor(1) as thread:
        resumed = thread.submit(mq.compare, *grid, save=path)
        try:
            wait_until(lambda: sum(call[0] == 3 for call in calls(tmp_path)) == 2)
            with pytest.raises(mq.InputError, match="Another comparison is writing"):
                mq.compare(*grid, save=path)
        finally:
            (tmp_path / "open").touch()
    path.unlink()
    assert [row.status for row in resumed.result().rows] == ["optimal"] * 4


def test_a_saved_run_is_never_mixed_or_overwritten(tmp_path):
    path = tmp_path / "run.jsonl"
    grid = {"formulations": dual(), "datasets": {"a": blobs()}, "backends": "smo", "save": path}
    first = mq.compare(**grid)
    content = path.read_bytes()
    assert mq.compare(**grid).to_dict() == first.to_dict() == Comparison.load(path).to_dict()
    changes = [{"datasets": {"a": blobs(seed=1)}}, {"formulations": dual(C=1 + 1e-9)}, {"time_limit": 3}]
    for change in [*changes, {"backends": mq.SMO(working_set=8)}, {"repeats": 2}, {"accuracies": 1e-3}]:
        with pytest.raises(mq.InputError, match=f"different grid: its {next(iter(change))} differ"):
            mq.compare(**grid | change)
    for export in (first.to_csv, first.to_json, first.to_html, lambda path: first.to_mps(0, path)):
        with pytest.raises(mq.InputError, match="never overwritten"):
            export(path)
    assert path.read_bytes() == content

    lines = content.decode().splitlines(keepends=True)
    faults = {
        "not a saved comparison": "x,y\n1,2\n",
        "Upgrade": content.decode().replace('"version": 2', '"version": 3'),
        "Line 3 .* is damaged": "".join([*lines[:2], "{}\n", *lines[3:]]),
        "begun with cvxpy 0": "".join(lines[:-1]).replace('"cvxpy": "', '"cvxpy": "0'),
    }
    for words, text in faults.items():
        path.write_text(text)
        with pytest.raises(mq.InputError, match=words):
            mq.compare(**grid)
        assert path.read_text() == text


def test_a_run_saved_in_format_1_opens():
    result = Comparison.load(STORED / "comparison-1.jsonl")
    assert [(row.backend, row.claimed_status, row.false_claim) for row in result.rows] == [
        ("osqp", "infeasible", True),
        ("interior_point", "optimal", False),
    ]
    assert result.rows[1].objective == pytest.approx(5e11) and result.rows[0].gap == float("inf")
    with pytest.raises(mq.InputError, match="holds no data"):
        result.script(0)


def test_edited_code_is_a_different_grid():
    def made(source, **names):
        exec(source, names)
        return digest_of(names["f"])

    source = "def helper(x): return x * SCALE\ndef f(X): return [helper(x) + 1 for x in X]"
    assert made(source, SCALE=2) == made("\n\n" + source, SCALE=2, unused=5)
    edits = [source, source.replace("+ 1", "+ 2"), source.replace("x * ", "x / ")]
    assert len({made(source, SCALE=3), *(made(edit, SCALE=2) for edit in edits)}) == 4


def test_the_digest_sees_settings_in_objects_and_not_unrelated_globals():
    class Settings:
        def __init__(self, step):
            self.step = step

    def closed_over(value):
        return lambda X: value

    values = [Settings(1), Settings(2), mq.RBF(1.0), mq.RBF(2.0), Decimal(1), Decimal(2), blobs(), blobs(8)]
    assert len({digest_of(closed_over(value)) for value in values}) == len(values)
    assert digest_of(closed_over(Settings(1))) == digest_of(closed_over(Settings(1)))
    assert len({digest_of(eval("lambda m: m.w", {"w": w})) for w in (1, 2)}) == 1


def test_contenders_that_differ_in_hidden_state_are_both_run():
    def guess(rng):
        return lambda X: (rng.standard_normal(3), 0)

    guesses = [guess(np.random.default_rng(seed)) for seed in (0, 1)]
    first, second = mq.compare(dual(), blobs(), guesses).rows
    assert first.gap != second.gap


def test_a_module_with_a_c_library_is_imported_and_its_edits_are_seen(tmp_path, monkeypatch):
    file = tmp_path / "my_solver.py"
    source = "import ctypes\nlibc = ctypes.CDLL(None)\ndef fit(X):\n    return [0, 0, 0], libc.abs({})\n"
    file.write_text(source.format(0))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_solver")
    assert mq.compare(soft_margin(), blobs(), module.fit).rows[0].objective == 24
    file.write_text(source.format(-10))
    assert mq.compare(soft_margin(), blobs(), importlib.reload(module).fit).rows[0].objective == 12 * 11


@given(st.text(), st.floats(allow_nan=False), st.none() | st.floats(allow_nan=False))
def test_rows_survive_json(name, gap, objective):
    names = dict.fromkeys(["dataset", "formulation", "backend", "mode", "message"], name)
    row = Row(row=0, tol=1e-6, repeat=0, n=2, d=1, gap=gap, objective=objective, **names)
    row = dataclasses.replace(row, history=((0.5, gap),))
    assert TypeAdapter(Row).validate_python(json.loads(json.dumps(row.to_dict(), allow_nan=False))) == row
