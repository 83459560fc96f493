"""A real Dask cluster on the loopback interface. Each worker is a process with a cache folder of its own."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster

from advbook.core.errors import InputError
from advbook.core.tasks import runner
from advbook.studies.attackers import DEFAULT
from advbook.studies.prices import trading
from advbook.studies.prices.periods import periods, with_models
from advbook.studies.run import Run
from measuring import threads

YEARS = [1995, 1996, 1997]


def study(run):
    traders = [(period, trading.Trader(model, run)) for period, model in with_models(periods(run, YEARS))]
    with runner.machines_used() as machines:
        return trading.buy_sell_counts(traders, [DEFAULT], [0.01, 0.03], days=3, stocks=8), machines


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and each worker's process and folder by its name."""
    workers = {}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local,
        Client(local, set_as_default=False) as client,
    ):
        try:
            for name in ("first", "second"):
                folder = tmp_path_factory.mktemp(name)
                command = [sys.executable, "-m", "dask", "worker", local.scheduler_address, "--name", name]
                command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
                command += ["--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
                environment = os.environ | {"ADVBOOK_CACHE": str(folder), "OMP_NUM_THREADS": "1"}
                workers[name] = subprocess.Popen(command, cwd=folder, env=environment), folder
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for process, _ in workers.values():
                process.kill()
                process.wait()


@pytest.fixture
def one_thread():
    with threads(1):
        yield


def test_a_cluster_that_loses_a_worker_gives_the_tables_of_one_machine(
    cluster, one_thread, tmp_path, monkeypatch
):
    client, workers = cluster
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path / "client"))
    with ThreadPoolExecutor(1) as pool:
        found, busy = pool.submit(study, Run(device="cpu", scheduler=client.scheduler.address)), []
        while not busy:
            assert not found.done(), found.result()
            time.sleep(0.01)
            trained = len(list(tmp_path.glob("client/tasks/*.zip"))) >= len(YEARS)  # the models come first
            busy = [address for address, keys in client.processing().items() if keys and trained]
        workers[client.scheduler_info()["workers"][busy[0]]["name"]][0].kill()
        table, machines = found.result(timeout=600)
    assert len(client.nthreads()) == 1
    assert not any(list(folder.glob("tasks/*")) for _, folder in workers.values())

    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path / "alone"))
    alone, own = study(Run(device="cpu"))
    pd.testing.assert_frame_equal(table, alone, check_exact=True)
    assert machines == own and 0 < trading.success_rates(alone)["success"].min() < 100


def test_workers_with_other_source_code_are_refused(cluster, monkeypatch):
    from advbook.core.tasks.cluster import results

    address = cluster[0].scheduler.address
    monkeypatch.setattr(runner, "SOURCE", "edited")
    with pytest.raises(InputError, match=r"is refused\. It has other source code"):
        study(Run(device="cpu", scheduler=address))
    with pytest.raises(InputError, match=r"is refused\. It has other source code"):  # one that joins later
        next(results(address, {"call": bytes}, "cpu", "cpu", "edited"))


def test_the_workers_say_what_the_device_means(cluster, monkeypatch):
    theirs = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: theirs == "cpu")
    assert Run(scheduler=cluster[0].scheduler.address).device_kind == theirs != Run().device_kind
