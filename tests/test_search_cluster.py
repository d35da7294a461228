"""The search on a real Dask cluster, on loopback."""

import os
from pathlib import Path

import joblib
import pytest
from distributed import Client, LocalCluster
from test_search import assert_same, in_stages


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local):
        yield


def watcher(folder, fatal_call):
    """A score that notes where each trial ran and which copy of the data it had, and kills one worker."""

    def score(net, x, y):
        with Path(folder, "calls").open("a+") as calls:
            print(os.getpid(), id(x), file=calls)
            calls.seek(0)
            count = len(calls.readlines())
        if count >= fatal_call and not Path(folder, "killed").exists():
            Path(folder, "killed").touch()
            os.kill(os.getpid(), 9)
        return -net.evaluate(x, y)

    return score


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("fatal_call", [10**9, 9], ids=["healthy", "killed"])
def test_a_cluster_gives_the_local_result_from_one_copy_for_each_worker(tmp_path, fatal_call):
    with joblib.parallel_config(backend="dask"):
        result = in_stages(score=watcher(tmp_path, fatal_call))
    assert_same(result, in_stages(score="loss", n_jobs=1))
    copies = {tuple(line.split()) for line in (tmp_path / "calls").read_text().splitlines()}
    workers = {worker for worker, _ in copies}
    assert len(copies) == len(workers)
    assert len(workers - {str(os.getpid())}) >= 2
    assert (tmp_path / "killed").exists() == (fatal_call == 9)


@pytest.mark.usefixtures("cluster")
def test_a_cluster_gives_the_local_folds_scores_and_refit():
    options = {"cv": 2, "score": "neg_log_loss", "epochs": 2}
    with joblib.parallel_config(backend="dask"):
        result = in_stages(**options)
    assert_same(result, in_stages(n_jobs=1, **options))
