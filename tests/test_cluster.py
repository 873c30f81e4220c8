"""Cores and a real Dask scheduler with two workers give what one process gives."""

import os
import socket
import time

import pytest
from distributed import LocalCluster

from conftest import fixguard
from fixguard import parallel
from fixguard.errors import FixguardError
from fixguard_cli.main import main
from flights import Flight
from workbook import workbook

pytestmark = pytest.mark.xdist_group("cluster")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster:
        yield cluster


def on_cluster(cluster, *arguments):
    before = cluster.scheduler.n_tasks
    done = fixguard(*arguments, "--cluster", cluster.scheduler_address)
    assert cluster.scheduler.n_tasks > before
    return done


def test_scan_and_evaluate(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere.
    flight = Flight().cruise(30)
    (tmp_path / "a.ubx").write_bytes(flight.data)
    flight.north_m += 100
    (tmp_path / "b.ubx").write_bytes(flight.cruise(5).data)
    (tmp_path / "m.tsv").write_text("file\tlabel\na.ubx\tclean\nb.ubx\tspoofed\n")
    for command, status in [("scan a.ubx gone.ubx b.ubx", 2), ("evaluate m.tsv", 0)]:
        here = fixguard(*command.split(), "--json", "--jobs", 1)
        there = on_cluster(cluster, *command.split(), "--json")
        assert (there.status, there.json, there.err) == (status, here.json, here.err)


def test_long_work_moves_to_other_processes_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(parallel, "START_S", 0.01)

    def job(number):
        time.sleep(0.02)
        return number, os.getpid()

    numbers, processes = zip(*parallel.Workers(2).map(job, range(8)), strict=True)
    assert numbers == tuple(range(8))
    assert processes[0] == os.getpid() != processes[-1]


def test_a_lost_worker_is_an_error():
    with pytest.raises(FixguardError, match="a worker was lost"):
        list(parallel.Workers(2, _started=True).map(os._exit, [1, 1]))


def test_missing_scheduler_and_missing_workers_are_named(monkeypatch):
    monkeypatch.setattr(parallel, "CONNECT_S", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(FixguardError, match="no Dask scheduler"), parallel.workers(address):
            pass
    monkeypatch.setattr(parallel, "CONNECT_S", 3)
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as empty,
        pytest.raises(FixguardError, match="no workers"),
        parallel.workers(empty.scheduler_address),
    ):
        pass


def test_train(cluster, tmp_path):
    workbook(2400).write_csv(tmp_path / "table.csv")
    command = ["train", tmp_path / "table.csv", "--family", "tree-24", "--family", "mlp-4", "--out"]
    assert main([*map(str, command), str(tmp_path / "here"), "--jobs", "1"]) == 0
    assert on_cluster(cluster, *command, tmp_path / "there").status == 0
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_campaign(cluster, tmp_path):
    command = ["simulate", "random", "--count", "2", "--out"]
    assert main([*command, str(tmp_path / "here"), "--jobs", "1"]) == 0
    assert on_cluster(cluster, *command, tmp_path / "there").status == 0
    here, there = (
        [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]
        for name in ("here", "there")
    )
    assert len(here) >= 5
    assert here == there
