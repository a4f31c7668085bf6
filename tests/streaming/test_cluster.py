"""The same fits on worker processes, one of which is ended while it works."""

import os
import signal
import socket
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array
import dask.dataframe
import pytest
from pandas.testing import assert_frame_equal

import bayesreg as br
from tests.rigs import two_workers
from tests.streaming.cases import assert_near, assert_same, grouped_table, mixed_table

TABLE = mixed_table(1200)
TABLE.loc[700, "y"] = 1e30  # a row that needs the third pass
FORMULA = "log(y) ~ a * soil + poly(b, 2) + C(year)"
NEW = mixed_table(10, seed=1)
WHOLE = br.fit(FORMULA, TABLE)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with two_workers(tmp_path_factory.mktemp("workers")) as client:
        yield client


@pytest.mark.parametrize("name", ["table.parquet", "table.csv"])
def test_a_file_is_fitted_through_the_schedulers_address(client, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("table.parquet", row_group_size=200)
    TABLE.to_csv("table.csv", index=False)
    fit = br.fit_stream(FORMULA, name, scheduler=client.scheduler.address, rows=300)
    assert_same(fit, WHOLE, NEW)


@pytest.mark.parametrize("remote", [True, False], ids=["on the cluster", "with no cluster"])
def test_dask_arrays_and_a_frame_with_empty_partitions_give_the_same_fit(client, remote):
    scheduler = client if remote else None
    frame = dask.dataframe.from_pandas(TABLE, npartitions=4)
    fit = br.fit_stream(FORMULA, frame[frame["soil"] != "sand"], scheduler=scheduler)
    assert_same(fit, br.fit(FORMULA, TABLE[TABLE["soil"] != "sand"]))

    X, y = TABLE[["a", "b", "y"]].to_numpy()[:700], TABLE["w"].to_numpy()[:700]
    arrays = dask.array.from_array(X, (250, 2)), dask.array.from_array(y, 400)
    fit = br.fit_stream("y ~ .", arrays, scheduler=scheduler)
    assert_same(fit, br.fit(br.Design.from_arrays(X, y)), X[:5])


def test_a_logistic_fit_with_terms_on_the_cluster_is_the_one_in_memory(client):
    table, formula = grouped_table(900), "hit ~ s(a) + (1 | plot)"
    frame = dask.dataframe.from_pandas(table, npartitions=3)
    fit = br.fit_stream(formula, frame[frame["soil"] != "peat"], scheduler=client, seed=1)
    assert_near(fit, br.fit(formula, table[table["soil"] != "peat"], seed=1), table[:5])


def test_partitions_are_made_on_the_current_clients_workers(client, tmp_path):
    def partition(start):
        (tmp_path / str(os.getpid())).touch()
        return TABLE[start : start + 300]

    with client.as_current():
        summary = br.summarize("y ~ a", [dask.delayed(partition)(k) for k in (0, 300, 600)])
    assert summary.n == 900
    assert {int(path.name) for path in tmp_path.iterdir()} <= {*client.run(os.getpid).values()}


def test_a_workers_refusal_reaches_the_user(client):
    frame = dask.dataframe.from_pandas(TABLE.assign(a=TABLE["a"].mask(TABLE.index == 1100, -9)), 3)
    with pytest.raises(br.InputError, match="nan in row 1100"):
        br.fit_stream("y ~ log(a + 8)", frame, scheduler=client)


def test_a_worker_killed_in_mid_run_changes_nothing(client, tmp_path, monkeypatch):
    monkeypatch.setattr("bayesreg.streaming.planning._HEAD_ROWS", 100)
    formula, stuck = "log(y) ~ a * soil", tmp_path / "stuck"

    def partition(start, trap):
        """The first worker to reach row 800 gives its process id, and waits for its end."""
        if trap and start == 800 and not stuck.exists():
            (tmp_path / "draft").write_text(str(os.getpid()))
            (tmp_path / "draft").rename(stuck)
            time.sleep(60)
        return TABLE[start : start + 100]

    def fit(trap):
        parts = [dask.delayed(partition)(start, trap) for start in range(0, 1200, 100)]
        return br.fit_stream(formula, parts, scheduler=client)

    undisturbed, workers = fit(False), set(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fit, True)
        while not (stuck.exists() or running.done()):
            time.sleep(0.02)
        assert not running.done(), running.result()
        victim = int(stuck.read_text())
        assert victim in workers
        os.kill(victim, signal.SIGKILL)
        survived = running.result(timeout=50)
    assert victim not in client.run(os.getpid).values()
    assert_frame_equal(survived.summary(), undisturbed.summary(), check_exact=True)
    assert_frame_equal(survived.criteria(), undisturbed.criteria(), check_exact=True)
    assert_same(survived, br.fit(formula, TABLE), NEW)


def test_an_address_where_no_scheduler_listens_is_refused(monkeypatch):
    monkeypatch.setattr("bayesreg.streaming.workers._CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(br.InputError, match="No Dask scheduler answers"):
            br.fit_stream("y ~ a", TABLE, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_without_the_extra_the_message_gives_the_command(client, monkeypatch):
    address = client.scheduler.address
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(br.InputError, match=r"pip install '\.\[dask\]'"):
        br.fit_stream("y ~ a", TABLE, scheduler=address)


@pytest.mark.parametrize("step", ["mean", "shuffle"])
def test_what_partitions_share_is_computed_once_in_each_pass(step):
    loads = []

    def load(k):
        loads.append(k)
        return TABLE[["a", "y"]].iloc[k::20]

    frame = dask.dataframe.from_map(load, range(20), meta=TABLE[["a", "y"]][:0])
    frame = frame.assign(a=frame.a - frame.a.mean()) if step == "mean" else frame.shuffle("a")
    with dask.config.set(scheduler="sync"):
        fit = br.fit_stream("y ~ a", frame)
    assert fit.coef["a"] == pytest.approx(br.fit("y ~ a", TABLE).coef["a"])
    assert len(loads) <= 20 * 8


def test_the_summaries_of_partitions_are_not_all_held_at_once(monkeypatch):
    alive, counts, summarize = weakref.WeakSet(), [], br.Summary.of

    def counted(plan, chunk):
        alive.add(summary := summarize(plan, chunk))
        counts.append(len(alive))
        return summary

    monkeypatch.setattr(br.Summary, "of", counted)
    monkeypatch.setattr("bayesreg.workflow.streams.current_client", lambda: None)
    assert br.summarize("y ~ a", dask.dataframe.from_pandas(TABLE, npartitions=60)).n == 1200
    assert len(counts) == 60
    assert max(counts) < 30
