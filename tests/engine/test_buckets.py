"""Workdirs on gs://, against an in-memory file system that, like a bucket, cannot rename."""

import threading

import numpy as np
import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

import research
from research.engine import loop
from research.errors import InputError, Stopped, StorageError
from research.store import arrays, buckets, files
from research.store.workdir import Workdir

URL = "gs://bucket/runs/w"


class Bucket(MemoryFileSystem):
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def glob(self, path, **options):
        return [name.lstrip("/") for name in super().glob(path, **options)]

    def mv(self, *_, **__):
        raise AssertionError("a bucket has no atomic rename")

    def makedirs(self, *_, **__):
        pass


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    system = Bucket()
    system.store, system.pseudo_dirs = {}, [""]
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: system)
    monkeypatch.setattr(buckets, "RENEW_SECONDS", 0.1)
    return system


@pytest.mark.report
def test_a_study_resumes_in_a_bucket_and_gives_the_weights_of_a_local_one(bucket, monkeypatch):
    words = ("mlp", "model.hidden=[8]", "train.epochs=2")
    local = research.run(*words, seeds=2, workdir="w", quiet=True, report=False)
    chunk = loop.Loop._take_chunk

    def stop_once(self, *arguments):
        chunk(self, *arguments)
        monkeypatch.setattr(loop.Loop, "_take_chunk", chunk)
        raise Stopped

    monkeypatch.setattr(loop.Loop, "_take_chunk", stop_once)
    with pytest.raises(Stopped):
        research.run(*words, seeds=2, workdir=URL, quiet=True)
    assert Workdir(URL).started()
    remote = research.run(*words, seeds=2, workdir=URL, quiet=True)
    assert remote["weights_sha256"].tolist() == local["weights_sha256"].tolist()
    assert not Workdir(URL).started() and bucket.exists(f"{URL}/report/index.html")
    x = np.arange(128).reshape(2, 64) % 17
    here, there = (research.load(place)[0].outputs(x) for place in ("w", URL))
    np.testing.assert_equal(there, here)


def test_a_checkpoint_whose_upload_was_cut_short_does_not_count(bucket):
    checkpoints = Workdir(URL).checkpoints("wave")
    checkpoints.save(3, {"a": np.arange(3)})
    arrays.write(checkpoints.folder / "7", {"a": np.arange(7)})
    bucket.rm(f"{checkpoints.folder}/7/{buckets.MARKER}")
    step, tree = Workdir(URL).checkpoints("wave").latest()
    assert step == 3 and tree["a"].tolist() == [0, 1, 2]


def test_a_live_lease_refuses_a_second_run_and_a_released_one_costs_no_wait():
    said = []
    with Workdir(URL).locked(), pytest.raises(InputError, match="another run is using"):
        Workdir(URL, lambda line: None).locked().__enter__()
    with Workdir(URL, said.append).locked():
        assert not said


def test_a_dead_run_blocks_nothing_and_cannot_write_if_it_wakes(monkeypatch):
    root = buckets.open_root(URL)
    sleeper = buckets.Lease(root, print)
    with Workdir(URL).locked():
        files.write_bytes(root / "results.csv", b"the successor's")
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="taken over"):
            patch.setitem(buckets._held, URL, sleeper)
            files.write_bytes(root / "results.csv", b"the sleeper's")
    assert (root / "results.csv").read_bytes() == b"the successor's"


def test_of_two_runs_that_find_a_dead_lease_only_one_gets_it():
    root, outcomes = buckets.open_root(URL), []
    buckets.Lease(root, print)

    def contend():
        try:
            outcomes.append(buckets.Lease(root, print))
        except InputError:
            outcomes.append(None)

    threads = [threading.Thread(target=contend) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(outcomes) == 2 and outcomes.count(None) == 1
