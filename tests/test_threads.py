"""Threads, processes and signals."""

import itertools
import os
import signal
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import EAGER_THREADS, blobs, classifier, linux_only, run_python, tuned

import mlp_fast
from mlp_fast._engines import cpus, native

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
several_cores = pytest.mark.skipif(mlp_fast.info()["threads"] < 2, reason="needs OpenMP and two cores")

WORK = """
        import os, numpy as np
        def work(_=None, **options):
            import mlp_fast as nn
            x = np.random.default_rng(0).normal(size=(2000, 200))
            net = nn.Network.from_sizes([200, 300, 2], seed=0, **options)
            net.fit(x, x[:, :2], epochs=1)
            return net.forward(x).tobytes()
        def new_threads(call):
            before = len(os.listdir("/proc/self/task"))
            call()
            return len(os.listdir("/proc/self/task")) - before
"""


def test_forked_children_give_the_same_answers():
    code = """
        import multiprocessing
        expected = work()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(4)) == [expected] * 4 and work() == expected)
    """
    assert run_python(WORK + code) == "True"


@linux_only
def test_a_first_import_in_a_child_survives_the_parents_openmp():
    code = """
        import ctypes, multiprocessing
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None), None, 2, 0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(work) == work())
    """
    assert run_python(WORK + code) == "True"


@linux_only
@several_cores
@pytest.mark.parametrize(
    ("call", "environment", "started"),
    [
        ("work()", {"OMP_NUM_THREADS": "2"}, 1),
        ("work(n_threads=2)", {"OMP_PROC_BIND": "true"}, 1),
        ("work(n_threads=1)", {}, 0),
        ("work(n_threads=8)", {"OMP_NUM_THREADS": "2"}, 1),
        ("(threadpoolctl.threadpool_limits(2, 'openmp'), work(n_threads=8))", {}, 1),
        ("(mlp_fast.info(), os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]), work())", {}, 0),
        ("work()", {"OMP_NUM_THREADS": "1"}, 0),
        ("work(n_threads=2)", {"OMP_NUM_THREADS": "1"}, 0),
        ("work(n_threads=2)", {"OMP_THREAD_LIMIT": "1"}, 0),
        ("(threadpoolctl.threadpool_limits(1), work())", {}, 0),
        ("(setattr(mlp_fast._engines.cpus, 'quota', lambda: 1.0), work())", {}, 0),
        ("(setattr(mlp_fast._engines.cpus, 'cores', lambda: 1), work())", {}, 0),
        ("(setattr(mlp_fast._engines.cpus, 'cores', lambda: 1), work(n_threads=2))", {}, 1),
        ("mlp_fast.Network.from_sizes([16, 32, 2]).fit(np.ones((9999, 16)), np.ones((9999, 2)), batch_size=32)", {}, 0),
    ],
)
def test_limits_on_threads_are_honoured(call, environment, started):
    code = f"""
        import mlp_fast._engines.cpus, threadpoolctl
        print(new_threads(lambda: {call}))
    """
    assert run_python(WORK + code, **environment) == str(started)


@linux_only
@several_cores
def test_no_wish_gives_a_forked_child_a_team():
    code = """
        import signal
        from mlp_fast._engines import native
        work(n_threads=2)
        if os.fork() == 0:
            signal.alarm(20)
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os._exit(native.kernels("float32").thread_limit(2) + new_threads(lambda: work(n_threads=2)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(WORK + code) == "1"


@linux_only
@several_cores
@pytest.mark.parametrize(
    ("preloaded", "alone"),
    [
        ("", False),
        ("import mlp_fast; mlp_fast.info()", False),
        ("import mlp_fast; mlp_fast.Network.from_sizes([500, 2000]).predict([[0] * 500] * 2000)", True),
    ],
)
def test_a_fork_servers_workers_have_threads_unless_it_ran_a_team(tmp_path, preloaded, alone):
    (tmp_path / "early.py").write_text(preloaded)
    code = """
        import multiprocessing, mlp_fast
        multiprocessing.set_forkserver_preload(["early"])
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print(pool.apply(eval, ["__import__('mlp_fast').info()['threads']"]) == 1)
    """
    assert run_python(code, PYTHONPATH=str(tmp_path)) == str(alone)


@several_cores
@pytest.mark.parametrize("jobs", [-1, 4])
def test_a_search_keeps_to_the_limit_on_threads(jobs):
    code = f"""
        import threading, numpy as np
        from mlp_fast import search
        threads, x = set(), np.eye(40)
        score = lambda *_: threads.add(threading.get_ident()) or 0
        search.grid_search(x, x[0], {{"width": range(1, 30)}}, loss="mse", score=score, n_jobs={jobs})
        print(threads == {{threading.get_ident()}})
    """
    assert run_python(code, OMP_NUM_THREADS="1") == "True"


def test_no_global_setting_changes():
    code = """
        import mlp_fast, threadpoolctl
        before = threadpoolctl.threadpool_info(), dict(os.environ), np.geterr()
        work(n_threads=3)
        print(before == (threadpoolctl.threadpool_info(), dict(os.environ), np.geterr()))
    """
    assert run_python(WORK + code) == "True"


def test_a_joblib_worker_keeps_to_its_share():
    code = """
        import joblib, mlp_fast
        tasks = [joblib.delayed(lambda: mlp_fast.info()["threads"])()] * 2
        print(set(joblib.Parallel(n_jobs=max(2, joblib.cpu_count()))(tasks)))
    """
    assert run_python(code) == "{1}"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, float("inf")),
        ({"cpu.max": "max 100000"}, float("inf")),
        ({"cpu.max": "100000 100000"}, 1),
        ({"a:1 x/cpu.max": "150000 100000", "a:1 x/b/cpu.max": "400000 100000"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, expected):
    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/a:1 x/b"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.quota(tmp_path) == expected


def test_the_team_settles_on_its_fastest_size_and_follows_a_change():
    tuner, now = native.kernels("float32").ThreadTuner(), 0
    for best in (2, 16, 1, 8):
        sizes = []
        for _ in range(3000):
            sizes.append(tuner.team(16))
            start, now = now, now + 10**6 * (1 + abs(sizes[-1].bit_length() - best.bit_length()))
            tuner.record(16, 1000, start, now)
        assert sizes[1500:].count(best) > 0.95 * 1500


def test_a_team_that_beats_the_limit_of_half_is_left_alone():
    tuner = native.kernels("float32").ThreadTuner()
    for now in range(10**6, 10**9, 10**6):
        tuner.record(16, 1e12, now - 10**6, now)
        assert tuner.team(16) == 16


@several_cores
@pytest.mark.parametrize("batch", [100, 300, 3000])
def test_changes_of_team_within_a_fit_leave_no_trace(rng, batch):
    sizes = itertools.cycle([8, 1, 3, 2])

    class Restless(native.kernels("float32").ThreadTuner):
        def team(self, most):
            return min(most, next(sizes))

        def wants_short_runs(self, most):
            return True

    x, y = rng.normal(size=(12_000, 60)), rng.normal(size=(12_000, 3))
    nets = [mlp_fast.Network.from_sizes([60, 300, 200, 3], seed=0, n_threads=threads) for threads in (1, 8)]
    program = nets[1]._engine.whole.program
    program.tuners, program.log = defaultdict(Restless), []
    with tuned(np.float32, **EAGER_THREADS):
        losses = [net.fit(x, y, epochs=2, batch_size=batch).loss for net in nets]
    steps = [report for report in program.log if report["calls"][-1][0] == "step"]
    assert {report["team"] for report in steps} >= {1, 2, 3}
    assert batch > 100 or {report["shards"] for report in steps} == {0, 2}
    assert losses[0] == losses[1]
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))


def test_threads_of_one_core_count_once(tmp_path):
    for cpu, siblings in enumerate(["0,3", "1,4", "2", "0,3", "1,4"]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings + "\n")
    assert cpus.cores(tmp_path) == 3


@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
def test_many_threads_may_use_one_network(nn, rng, norm):
    net = nn.Network([nn.Dense(50, 90), getattr(nn, norm)(90), nn.GELU(), nn.Dense(90, 3)], "cross_entropy", seed=0)
    tasks = [(rng.normal(size=(rows, 50)), rng.integers(3, size=rows)) for rows in rng.integers(1, 600, 64)]

    def answers(task):
        return net.predict_proba(task[0]).tobytes(), net.loss_and_gradient(*task)[1].tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, tasks)) == list(map(answers, tasks))


def test_a_second_fit_at_once_raises(nn):
    net, data = classifier(nn), blobs()
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="already being fitted"):
        net.fit(*data, callbacks=lambda *_: pool.submit(net.fit, *data).result())
    assert len(net.fit(*data, epochs=2)) == 2


@pytest.mark.parametrize("batch_size", [64, None])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_long_epoch_and_leaves_a_usable_network(batch_size):
    # The epoch would outlast the test's time limit. The timer also shows that the GIL is released.
    x = np.broadcast_to(np.ones(8, np.float32), (4_000_000, 8))
    net = mlp_fast.Network.from_sizes([8, 2048, 2048, 2048, 1], seed=0, n_threads=2)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        net.fit(x, x[:, 0], optimizer=mlp_fast.SGD(1e-5), epochs=1, batch_size=batch_size)
    assert np.isfinite(net.fit(x[:10], x[:10, 0], epochs=1).loss).all()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        net.predict(x)
