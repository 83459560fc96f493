import errno
import json
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from advbook.cli import chapters, main
from advbook.cli.output import publishing, save_draft
from advbook.core.errors import InputError, NotebookError, StorageError


def command(*words):
    with pytest.raises(SystemExit) as stop:
        main.main([str(word) for word in words])
    return stop.value.code or 0


def notebook(path, *sources):
    parameters = "profile = 'quick'\ncolumn: str | None = None\nsize = 1\nbudgets: list[float] = [0.1]"
    parameters += "\nlimit: float | None = None\ncount = None  # type: int  how many"
    cells = [
        nbformat.v4.new_markdown_cell("# A title"),
        nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    path.parent.mkdir(exist_ok=True)
    nbformat.write(
        nbformat.v4.new_notebook(
            cells=cells + [nbformat.v4.new_code_cell(s) for s in sources], metadata=kernel
        ),
        path,
    )
    return path


def test_run_writes_every_file_even_when_the_gate_fails_and_keeps_text_as_text(tmp_path):
    source = """
import pandas as pd
from advbook import page
from advbook.audits.report import summary_of
page.verdict(column)
page.table("t", pd.DataFrame({"a": [column], "b": [size + budgets[1]]}))
page.table("big", pd.DataFrame({"x": [-1 / 3, 1e-300], "n": [2**62 + 1, -1], "s": ["a\\r=1", "-b"]}), show=False)
page.summary(summary_of("mine", limit > count, ratio=float("nan"), rows=pd.DataFrame({"n": [count]})))
page.draft("schema.yml", column)"""
    text = '=1+1"); <script>alert(1)</script> \\ é'
    options = ["-p", "column", text, "-p", "size", "-2", "-p", "budgets", "[1, 0.5]"]
    options += ["-p", "limit", "0.5", "-p", "count", "7"]
    out = tmp_path / "out {é}"
    assert command("run", notebook(tmp_path / "mine.ipynb", source), *options, "--out", out) == 3
    assert pd.read_csv(out / "tables/t.csv").iloc[0].tolist() == [f"'{text}", -1.5]
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert" in report and "<script>alert" not in report
    assert sorted(path.stem for path in out.glob("[!.]*")) == [
        "mine",
        "report",
        "schema",
        "summary",
        "tables",
    ]
    assert (out / "schema.yml").read_text(encoding="utf-8") == text
    big = pd.read_csv(out / "tables/big.csv", float_precision="round_trip").to_dict("list")
    assert big == {"x": [-1 / 3, 1e-300], "n": [2**62 + 1, -1], "s": ["a\r=1", "'-b"]}
    summary = json.loads((out / "summary.json").read_text())
    assert summary == {
        "format_version": 2,
        "audit": "mine",
        "passed": False,
        "ratio": None,
        "rows": [{"n": 7}],
    }


def test_bad_input_is_named_as_it_is_typed_and_with_no_cell(tmp_path, capsys):
    source = "from advbook.core.checks import Count, check\ncheck('size', size, Count)"
    assert (
        command(
            "run", notebook(tmp_path / "mine.ipynb", source), "-p", "size", "0", "--out", tmp_path / "out"
        )
        == 2
    )
    assert capsys.readouterr().err.endswith("advbook: -p size must be greater than or equal to 1, not 0.\n")


def test_a_draft_that_the_user_edited_outlives_every_later_run(tmp_path):
    save_draft(tmp_path / "schema.yml", "draft").write_text("edited")
    for _ in range(2):
        with publishing(tmp_path, ["report"]) as (new, _):
            (new / "report").touch()
        assert save_draft(tmp_path / "schema.yml", "draft").name == "schema-2.yml"
    assert (tmp_path / "schema.yml").read_text() == "edited"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["04_trading_attacks", "-p", "sead", "1"],
            "no parameter 'sead'. It takes profile, data_dir, seed, device",
        ),
        (["04_trading_attacks", "-p", "seed", "one"], "-p seed needs a value such as 0"),
        (["04_trading"], "The book has 01_model, "),
    ],
)
def test_a_misspelt_name_lists_the_real_ones(words, message, tmp_path, capsys):
    assert command("run", *words, "--out", tmp_path) == 2
    assert message in capsys.readouterr().err


def test_a_failing_notebook_stops_the_build_with_its_name_cell_and_error(tmp_path, monkeypatch, capsys):
    notebook(tmp_path / "notebooks/01_broken.ipynb", "fine = 1", "fine / 0")
    (tmp_path / "book").mkdir()
    (tmp_path / "_toc.yml").touch()
    monkeypatch.setattr(main, "book_root", lambda: tmp_path)
    assert command("build", "--out", tmp_path / "out") == 1
    message = capsys.readouterr().err
    assert all(part in message for part in ("01_broken failed in cell 4", "fine / 0", "ZeroDivisionError"))
    assert not list((tmp_path / "out").iterdir())


def test_an_output_folder_is_replaced_whole_or_not_at_all_and_only_in_our_files(tmp_path):
    def publish(name, text):
        with publishing(tmp_path, [name]) as (new, _):
            (new / name).write_text(text)
            if text == "fails":
                raise KeyboardInterrupt

    (tmp_path / "notes").write_text("mine")
    publish("report", "first")
    with pytest.raises(KeyboardInterrupt):
        publish("report", "fails")
    assert (tmp_path / "report").read_text() == "first"
    with pytest.raises(InputError, match="notes exists, and advbook did not write it"):
        publish("notes", "ours")
    publish("other", "second")
    assert {path.name: path.read_text() for path in tmp_path.glob("[a-z]*")} == {
        "notes": "mine",
        "other": "second",
    }


@pytest.mark.parametrize("noticed", [False, True])
def test_pages_that_filled_the_disk_are_neither_published_nor_blamed(noticed, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with publishing(tmp_path, ["report"]) as (new, _):
        (new / "report").write_text("whole")
    with (
        pytest.raises(StorageError, match=r"No space left.*--out"),
        publishing(tmp_path, ["report"]) as (new, _),
    ):
        (new / "report").write_text("cut sh")
        monkeypatch.setattr(Path, "write_bytes", full)
        if noticed:
            raise NotebookError("The pages did not compile")
    assert (tmp_path / "report").read_text() == "whole"


def test_a_chapter_is_executed_again_only_when_something_that_it_rests_on_changes(tmp_path, monkeypatch):
    root, executed = tmp_path / "root", []
    chapter = notebook(root / "01_one.ipynb", "1")
    inputs = [
        root / name for name in ("data/sp500/prices", "book/results/table.csv", "source/plots/style.py")
    ]
    for path in inputs:
        path.parent.mkdir(parents=True)
        path.write_text("first")
    monkeypatch.setattr(chapters, "book_root", lambda: root)
    monkeypatch.setattr(chapters, "PACKAGE", root / "source")
    monkeypatch.setattr(
        chapters, "execute", lambda _, copy, values: executed.append(copy.write_text("outputs"))
    )

    def is_executed(**values):
        executed.clear()
        chapters.execute_once(
            chapter, tmp_path / "copy", {"profile": "quick", "data_dir": root / "data"} | values
        )
        assert (tmp_path / "copy").read_text() == "outputs"
        return bool(executed)

    assert is_executed() and not is_executed() and is_executed(profile="paper")
    for path in [chapter, *inputs]:
        path.write_text("second")
        assert is_executed() and not is_executed()


def test_a_failed_compile_keeps_the_executed_chapters(tmp_path, monkeypatch, capsys):
    log = tmp_path / "log"
    notebook(tmp_path / "notebooks/01_kept.ipynb", f"print('ran', file=open({str(log)!r}, 'a'), flush=True)")
    (tmp_path / "book").mkdir()
    notebook(tmp_path / "book/api/page.ipynb", "print(profile * 2)")
    (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: no_such_page\n")
    monkeypatch.setattr(main, "book_root", lambda: tmp_path)
    assert command("build", "--profile", "paper", "--out", tmp_path / "out") == 1
    assert "did not compile" in capsys.readouterr().err
    (tmp_path / "_toc.yml").write_text(
        "format: jb-book\nroot: notebooks/01_kept\nchapters: [file: book/api/page]"
    )
    assert command("build", "--profile", "paper", "--out", tmp_path / "out") == 0
    assert log.read_text() == "ran\n" and (tmp_path / "out/html/notebooks/01_kept.html").exists()
    assert "quickquick" in (tmp_path / "out/html/book/api/page.html").read_text(encoding="utf-8")
