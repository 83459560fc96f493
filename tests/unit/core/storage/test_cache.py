"""The cache and the compiled kernels, when a process is killed, a file damaged, or a disk full or read-only."""

import hashlib
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import Timeout

from advbook import forecast
from advbook.core.compiled import compiled
from advbook.core.errors import StorageError
from advbook.core.storage.cache import cache_folder, cached
from advbook.core.storage.digests import digest, files_digest
from advbook.core.tasks import runner
from advbook.core.tasks.runner import Task
from advbook.data.datasets.downloads import download
from advbook.studies import records
from advbook.studies.run import Run
from hardships import ended, leftovers, python, read_only
from loopback import serving
from toy_models import untrained

BODY = bytes(range(256)) * 800
SHA256 = hashlib.sha256(BODY).hexdigest()
DOWNLOAD = """
import sys
from advbook.data.datasets.downloads import download
download(sys.argv[1], "data", sys.argv[2])
"""
HALF_WAY = """
import sys
from advbook.core.storage.cache import cache_folder, cached

def write(draft):
    draft.write_text("half")
    print(flush=True)
    sys.stdin.readline()
    draft.write_text("theirs")

cached(cache_folder("things") / "slow", write)
"""
KERNEL = """
from numba import njit
from advbook.core.compiled import compiled

@njit
def _sum(x, y):
    return x + y

@compiled()
def twice(x):
    return _sum(x, x)
"""
DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-40],
    "flipped": lambda content: content[:-300] + bytes([content[-300] ^ 1]) + content[-299:],
    "flipped at the end": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path / "le café [1]"))
    return tmp_path / "le café [1]"


def model(device="cpu"):
    return untrained()


def table():
    return pd.DataFrame({"x": torch.arange(100.0)})


def downloaded():
    with serving(BODY) as url:
        return download(url, "data", SHA256).read_bytes()


KINDS = {
    "a task's model": lambda: Run(device="cpu").models([Task(model)], forecast.load),
    "a task's table": lambda: Run(device="cpu").table([Task(table)]),
    "download": downloaded,
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_a_damaged_file_is_made_again_and_an_intact_one_is_not(make, cache):
    first = digest(make())
    (path,) = [path for path in cache.glob("*/*") if path.suffix not in (".lock", ".sha256")]
    written = path.stat().st_mtime_ns
    assert digest(make()) == first and path.stat().st_mtime_ns == written
    for damage in DAMAGES.values():
        path.write_bytes(damaged := damage(path.read_bytes()))
        assert digest(make()) == first and path.read_bytes() != damaged


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_another_process_is_left_to_finish_and_what_a_dead_one_left_is_removed(number, cache):
    other, slow = python(HALF_WAY, stdin=-1), cache_folder("things") / "slow"
    other.stdout.readline()
    cached(slow.with_name("quick"), Path.touch)
    with pytest.raises(Timeout):
        cached(slow, Path.touch, wait=False)
    assert len(leftovers(cache)) == 1 and not slow.exists()
    if number:
        other.send_signal(number)
        other.wait()
    assert bool(ended(other)[0]) == bool(number)
    assert cached(slow, lambda draft: draft.write_text("ours")).read_text() == (
        "ours" if number else "theirs"
    )
    assert not leftovers(cache)


def test_a_full_disk_is_not_blamed_on_the_host(cache):
    with serving(BODY) as url:
        status, said = ended(python(DOWNLOAD, url, SHA256, largest_file=10_000))
    message = said.split("StorageError: ")[-1]  # a progress bar may follow it
    assert status and f"Cannot write to {cache}" in message and "File too large" in message
    assert "ADVBOOK_CACHE" in message and not leftovers(cache)


def test_a_read_only_cache_serves_what_it_has_and_says_what_to_do_for_the_rest(cache):
    downloaded()
    read_only(cache)
    with serving(BODY) as url:
        assert ended(python(DOWNLOAD, url, SHA256, bound=True)) == (0, "")
        status, said = ended(python(DOWNLOAD, url, "0" * 64, bound=True))
    assert status and "Permission denied. This is advbook's cache: set ADVBOOK_CACHE" in said


def test_a_cache_that_is_a_file_is_named_and_other_errors_are_not_blamed_on_it(cache, tmp_path):
    with pytest.raises(FileNotFoundError):
        cached(cache_folder("things") / "one", lambda _: (tmp_path / "absent").read_text())
    (cache / "file").touch()
    with pytest.raises(StorageError, match=r"Not a directory.*ADVBOOK_CACHE"):
        cached(cache_folder("file") / "one", Path.touch)


def test_a_kernel_is_stored_if_it_can_be_and_works_either_way(tmp_path, monkeypatch):
    def was_stored(**hardship):
        code = "from kernel import twice; assert twice(2) == 4 and twice(3) == 6"
        status, said = ended(python(code, cwd=tmp_path, **hardship))
        assert status == 0, said
        return "data loaded from" in said

    def damage(pattern):
        next(tmp_path.rglob(pattern)).write_bytes(b"")

    (tmp_path / "kernel.py").write_text(KERNEL)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    assert [was_stored(largest_file=500), was_stored()] == [False, False]
    for pattern in ("*.nbi", "*.nbc"):
        damage(pattern)
        assert [was_stored(), was_stored()] == [False, True]
    for largest_file in (1, 500):  # with no room even for an empty index, and with room for that alone
        damage("*.nbi")
        assert not was_stored(largest_file=largest_file)
    read_only(tmp_path)
    assert not was_stored(bound=True)


def test_a_kernel_that_raises_an_error_has_run_only_once():
    @compiled()
    def count_and_fail(calls):
        calls[0] += 1
        raise ValueError("its own")

    with pytest.raises(ValueError, match="its own"):
        count_and_fail(calls := np.zeros(1))
    assert calls[0] == 1


def test_the_digest_of_a_folder_sees_through_links(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/sp500").symlink_to(tmp_path / "elsewhere")
    seen = set()
    for text in ("first", "second"):
        (tmp_path / "elsewhere/prices").write_text(text)
        seen.add(files_digest(tmp_path / "data"))
    assert len(seen) == 2


def test_a_table_names_the_processor_that_trained_its_models_too(tmp_path, monkeypatch):
    def study(run):
        run.models([Task(model, device="cpu")], forecast.load)
        return run.table([Task(table)])

    monkeypatch.setitem(records.RECORDS, "toy", study)
    monkeypatch.setattr(runner, "hardware", {"auto": "a GPU", "cpu": "a CPU"}.get)
    (path,) = records.record("toy", Run("quick"), tmp_path)
    assert " on a GPU, after training on a CPU, with seed 0" in path.read_text().splitlines()[0]
