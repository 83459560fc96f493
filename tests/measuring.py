"""Time and memory, for the benchmarks."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


def seconds(work, repeats=3, warm=True):
    """The shortest of `repeats` runs, after one to `warm` up."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _run_and_weigh(work, arguments):
    result = work(*arguments)
    # Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return result, int(peak) * 1024 / 1e9


def in_new_process(work, *arguments):
    """The result of `work`, a function of a module in `tests/`, and its process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_and_weigh, work, arguments).result()


def command(folder, *words):
    """The seconds that `advbook WORDS --out report` takes, and its peak memory in GB with its children's."""
    start, peak = time.perf_counter(), 0
    words = [Path(sys.executable).with_name("advbook"), *words, "--out", "report"]
    process = psutil.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e9
