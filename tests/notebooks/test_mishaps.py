"""The commands as processes, from a read-only install of a toy book, in folders with awkward names."""

import os
import shutil
import signal
import time

import nbformat
import psutil
import pytest

from advbook.core.storage.files import PACKAGE, book_root, copy_folder
from hardships import ended, leftovers, python, read_only

ADVBOOK = "from advbook.cli.main import main; main()"
# It logs its kernel, and then waits for as long as the file `hold` exists.
CHAPTER = """
import os, pathlib, time
print(os.getpid(), file=open("{name}.log", "a"), flush=True)
while pathlib.Path("hold {name}").exists():
    time.sleep(0.05)
print(data_dir and os.listdir(data_dir))
"""


def notebook(path, source):
    cells = [
        nbformat.v4.new_markdown_cell("# A title"),
        nbformat.v4.new_code_cell("profile = data_dir = None", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(source),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    return path


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "où l'on installe"
    copy_folder(PACKAGE, folder / "advbook")
    book = folder / "advbook/_book"
    copy_folder(book_root() / "book/_static", book / "book/_static")
    shutil.copy(book_root() / "_config.yml", book)
    (book / "_toc.yml").write_text("format: jb-book\nroot: book/index\nchapters: [file: notebooks/01_one]")
    for name in ("notebooks", "book/results"):
        (book / name).mkdir()
    notebook(book / "notebooks/01_one.ipynb", CHAPTER.format(name="one"))
    notebook(book / "book/index.ipynb", "data_dir = None" + CHAPTER.format(name="index"))
    read_only(folder)
    return folder


@pytest.fixture
def here(tmp_path):
    (tmp_path / "mon été [1]").mkdir()
    return tmp_path / "mon été [1]"


@pytest.fixture
def advbook(install, here):
    """Starts the command in `here`, which holds its cache. Whatever outlives the test is killed."""
    started, variables = [], os.environ | {"PYTHONPATH": str(install), "ADVBOOK_CACHE": "la mémoire"}
    variables |= dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(install))  # as read-only as it

    def start(*words, **hardship):
        started.append(python(ADVBOOK, *words, bound=True, cwd=here, env=variables, **hardship))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kernels(log):
    return list(map(int, log.read_text().split())) if log.exists() else []


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop(process, log, number):
    """Signal a command once one more kernel is at work, and wait for that kernel's end."""
    before = len(kernels(log))
    until(lambda: len(kernels(log)) > before or process.poll() is not None)
    process.send_signal(number)
    until(lambda: not is_running(kernels(log)[-1]))
    return ended(process)


def test_an_interrupted_run_leaves_no_kernel_and_the_last_report(advbook, here):
    words = "run", "01_one", "--out", "le résultat"
    (here / "hold one").touch()
    assert stop(advbook(*words), here / "one.log", signal.SIGKILL)[0] == -signal.SIGKILL
    assert len(leftovers(here)) == 1
    (here / "hold one").unlink()
    assert ended(advbook(*words))[0] == 0 and not leftovers(here)
    report = (here / "le résultat/report.html").stat()
    (here / "hold one").touch()
    for number in (signal.SIGINT, signal.SIGTERM):
        status, said = stop(advbook(*words), here / "one.log", number)
        assert status == 128 + number and "advbook: interrupted" in said and "Traceback" not in said, said
        assert not leftovers(here) and (here / "le résultat/report.html").stat() == report


def test_builds_share_their_chapters_and_outlive_a_kill_and_a_damaged_one(advbook, here):
    (here / "mes données").mkdir()
    (here / "mes données/its_file").touch()
    words = "build", "--data-dir", "mes données", "--out"
    (here / "hold index").touch()
    assert stop(advbook(*words, "le livre"), here / "index.log", signal.SIGKILL)[0] == -signal.SIGKILL
    (here / "hold index").unlink()
    for status, said in map(ended, [advbook(*words, out) for out in ("le livre", "le livre", "l'autre")]):
        assert status == 0, said
    assert (len(kernels(here / "one.log")), len(kernels(here / "index.log"))) == (1, 2)
    (kept,) = here.glob("la mémoire/chapters/01_one*.ipynb")
    kept.write_bytes(kept.read_bytes().replace(b"its_file", b"its_fill"))
    assert ended(advbook(*words, "le livre"))[0] == 0 and not leftovers(here)
    for out in ("le livre", "l'autre"):
        assert "its_file" in (here / out / "html/notebooks/01_one.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "largest_file", "cause", "way_out"),
    [
        (["record", "prices"], None, "book/results: Permission denied", "--out"),
        (["run", "01_one", "--out", "la mémoire/out"], None, "out: Permission denied", "--out"),
        (["run", "01_one", "--out", "out"], 1_000_000, "out: File too large", "--out"),
        (["run", "caches.ipynb", "--out", "out"], None, "things: Permission denied", "ADVBOOK_CACHE"),
        (["build"], None, "chapters: Permission denied", "ADVBOOK_CACHE"),
    ],
)
def test_a_folder_that_cannot_be_written_is_named(words, largest_file, cause, way_out, advbook, here):
    (here / "la mémoire").mkdir(0o555)
    source = "from advbook.core.storage.cache import *\ncached(cache_folder('things') / 'one', print)"
    notebook(here / "caches.ipynb", source)
    status, said = ended(advbook(*words, largest_file=largest_file))
    assert status == 1 and cause in said and way_out in said and "Traceback" not in said, said
    assert not leftovers(here) and not list(here.rglob("*.html"))


def test_a_notebook_that_exits_half_way_is_no_success(advbook, here):
    notebook(here / "exits.ipynb", "import sys; sys.exit(0)")
    status, said = ended(advbook("run", "exits.ipynb", "--out", "out"))
    assert status == 1 and "exits did not finish" in said, said
