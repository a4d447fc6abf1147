"""Comparisons on a real Dask cluster, which the tests start on loopback."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import marginqp as mq
from marginqp.formulations import dual, hard_margin, soft_margin
from marginqp.studies.comparison.grid import RunInputs
from tests.support import mock_solvers as mocks
from tests.support.generators import blobs
from tests.support.mock_solvers import calls, wait_until

distributed = pytest.importorskip("distributed")


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.skipif(os.name != "posix", reason="the mocks call libc")
def test_a_cluster_gives_the_local_verdicts_even_when_a_worker_is_killed(client, tmp_path, monkeypatch, cli):
    def verdicts(result):
        columns = ["dataset", "formulation", "backend", "mode", "status", "claimed_status", "false_claim"]
        return result.to_frame()[[*columns, "ended"]].to_numpy().tolist()

    sent, pickled = Counter(), RunInputs.__getitem__
    monkeypatch.setattr(RunInputs, "__getitem__", lambda self, key: sent.update([key]) or pickled(self, key))
    datasets = {"plain": blobs(), "tiny": mq.Dataset([[0.0], [2e-6]], [-1, 1])}
    grid = [soft_margin(), dual(), hard_margin()], datasets, ["osqp", "clarabel", mocks.says_zero], 100
    remote = mq.compare(*grid, executor=client, accuracies=1e-6)
    assert len(sent) == 2 + 3 + 5 and max(sent.values()) == 1  # Dask passes them on
    assert {row.worker for row in remote.rows} == set(client.nthreads())
    assert {row.host for row in remote.rows} == {remote.machines[0]["host"]}
    assert verdicts(remote) == verdicts(mq.compare(*grid, accuracies=1e-6))
    assert remote.false_claims

    run = cli("compare", "--scheduler", client.scheduler.address, "-f", "dual", "-b", "clarabel", "--json")
    assert {row["worker"] for row in run.json["rows"]} <= set(client.nthreads())

    formulations = [soft_margin(C=C) for C in range(1, 7)]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(mq.compare, formulations, blobs(), mocks.gated(str(tmp_path), 3), 200, client)
        try:
            _, _, victim = wait_until(lambda: [call for call in calls(tmp_path) if call[0] == 3])[0]
            assert victim in client.run(os.getpid).values()
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda: any(C == 3 and parent != victim for C, _, parent in calls(tmp_path)))
        finally:
            (tmp_path / "open").touch()
    assert [(row.row, row.status) for row in running.result().rows] == [(k, "optimal") for k in range(6)]
