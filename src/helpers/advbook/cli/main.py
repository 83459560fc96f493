"""The commands. Each imports what it needs, so that `record` runs without Jupyter and `run` starts without torch."""

import json
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from advbook.cli.output import make_folder, publishing, save_draft
from advbook.cli.wording import naming
from advbook.core.errors import InputError, NotebookError
from advbook.core.storage.files import book_root, copy_folder

app = App(
    name="advbook",
    help="Build the book, run one of its notebooks, or record its full-scale studies.",
    suppress_keyboard_interrupt=False,
)

Profile = Literal["quick", "paper"]
NamesAndValues = Annotated[
    list[tuple[str, str]] | None,
    Parameter(name="-p", negative=(), allow_leading_hyphen=True, json_list=False),
]
_OPTIONS = {name: f"--{name.replace('_', '-')}" for name in ("data_dir", "seed", "device", "scheduler")}


@app.command
@naming(_OPTIONS)
def build(
    *,
    profile: Profile = "quick",
    data_dir: Path | None = None,
    scheduler: str | None = None,
    out: Path = Path("_build"),
) -> None:
    """Execute every chapter that has changed, and compile the book into OUT/html.

    Args:
        profile: quick takes minutes. paper follows the papers' protocols and takes hours.
        data_dir: a folder of data sets to use instead of the profile's own.
        scheduler: the address of a Dask scheduler, whose workers then do the chapters' tasks.
        out: where the book goes.
    """
    from advbook.cli import chapters, pages
    from advbook.studies.run import Run

    given = {"profile": profile, "data_dir": Run(profile, data_dir).folder, "scheduler": scheduler}
    root, options = book_root(), {name: str(value) for name, value in given.items() if value}
    if out.resolve().is_relative_to(root / "book"):
        raise InputError(f"--out is {out}, which is among the book's own pages. Choose another folder.")
    with publishing(out, ["html"]) as (new, source):
        copy_folder(root / "book", source / "book")
        shutil.copyfile(root / "_toc.yml", source / "_toc.yml")
        (source / "notebooks").mkdir()
        for chapter in sorted((root / "notebooks").glob("[0-9]*.ipynb")):
            chapters.execute_once(chapter, source / "notebooks" / chapter.name, options)
        for page in sorted((source / "book").rglob("*.ipynb")):  # these take no parameters
            chapters.execute_once(root / page.relative_to(source), page, {})
        print("Compiling the pages", file=sys.stderr)
        pages.compile_html(source, strict=True).rename(new / "html")
    print(f"Open {out / 'html' / 'index.html'}")


@app.command
def run(notebook: str, /, *, out: Path, parameters: NamesAndValues = None) -> None:
    """Execute one notebook, and write its executed copy, report.html and tables into OUT.

    An audit also writes summary.json, and exits with status 3 if the model does not pass.

    Args:
        notebook: a name such as 04_trading_attacks, or a path.
        out: where the results go.
        parameters: NAME VALUE for one of the notebook's parameters. Repeat it for more.
    """
    from advbook.cli import notebooks, pages
    from advbook.cli.parameters import declared, read_parameters
    from advbook.cli.report import write_report

    path = notebooks.find(notebook)
    values = read_parameters(path, dict(parameters or ()))
    page = ["report.html", "_static", "_images", "searchindex.js"]
    with publishing(out, [*page, path.name, "tables", "summary.json"]) as (new, source):
        with naming({name: f"-p {name}" for name in declared(path)}, values.values()):
            notebooks.execute(path, new / path.name, values)
        (new / "tables").mkdir()
        for table in notebooks.exports(new / path.name, "table"):
            encoding = "ascii" if table["csv"].isascii() else "utf-8-sig"  # Excel needs the byte-order mark
            (new / "tables" / f"{table['table']}.csv").write_bytes(table["csv"].encode(encoding))
        summary = {}
        for found in notebooks.exports(new / path.name, "summary"):
            (new / "summary.json").write_text(found["summary"] + "\n", encoding="utf-8")
            summary = json.loads(found["summary"])
        if summary:
            write_report(new / path.name, new / "report.html")
        else:  # a chapter has formulas, exercises and glued numbers, which take the book's own compiler
            shutil.copyfile(new / path.name, source / "report.ipynb")
            html = pages.compile_report(source)
            for name in page:
                if (html / name).exists():
                    (html / name).rename(new / name)
    if "verdict" in summary:
        print(summary["verdict"])
    for draft in notebooks.exports(out / path.name, "draft"):
        print(f"Drafted {save_draft(out / Path(draft['draft']).name, draft['text'])} for you to edit")
    print(f"Open {out / 'report.html'}")
    if summary.get("passed") is False:
        print("advbook: the model did not pass the audit.", file=sys.stderr)
        sys.exit(3)


@app.command
@naming(_OPTIONS)
def record(
    *names: str,
    profile: Profile = "paper",
    data_dir: Path | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    out: Path | None = None,
) -> None:
    """Run studies at full scale, and store their tables. A run that was killed resumes.

    Args:
        names: studies such as buy_sell, or chapters such as 04_trading_attacks for all of theirs.
        profile: the sizes.
        data_dir: a folder of data sets to use instead of the profile's own.
        seed: fixes all random numbers.
        device: auto is CUDA where the tasks run, if it is present there.
        scheduler: the address of a Dask scheduler, whose workers then do the tasks.
        out: where the tables go, instead of book/results.
    """
    from advbook.studies import records, results
    from advbook.studies.run import Run

    studies, run = records.named(names), Run(profile, data_dir, seed, device, scheduler)
    if out is None and profile != "paper":
        raise InputError(f"The book's own tables are full-scale ones. Give --out for the {profile} profile.")
    out = out or results.folder()
    make_folder(out)
    for study in studies:
        for path in records.record(study, run, out):
            print(f"Wrote {path}", flush=True)


def _interrupt(number: int, _frame: object) -> None:
    raise KeyboardInterrupt(number)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Let SIGTERM and a closed terminal unwind the block as Ctrl-C does, unless they are ignored, as by nohup."""
    with ExitStack() as restore:
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def main(words: list[str] | None = None) -> None:
    """Exit with 1 if a notebook, a page or a write failed, 2 for input that cannot be used, or 128 + a signal."""
    try:
        with _stopping_cleanly():
            app(words, exit_on_error=False)
    except CycloptsError:  # cyclopts has already said what is wrong
        sys.exit(2)
    except (InputError, NotebookError, OSError) as error:
        print(f"advbook: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as stop:
        print(
            "advbook: interrupted. What had finished is kept: run the command again to go on.",
            file=sys.stderr,
        )
        sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))
