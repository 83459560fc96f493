"""Finding and executing one notebook."""

import logging
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from advbook.core.errors import InputError, NoResponseError, NotebookError, StorageError
from advbook.core.storage.files import book_root


class _OwnKernel(AsyncKernelManager):
    """Starts a kernel on the Python that runs advbook, whatever other kernels the user has registered."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
        if zmq.has("curve"):
            self.transport_encryption = "auto"


def find(name: str) -> Path:
    """One of the book's notebooks by its name, or any notebook by its path."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).resolve()
    known = {path.stem: path for path in sorted((book_root() / "notebooks").glob("*.ipynb"))}
    if name.removesuffix(".ipynb") not in known:
        raise InputError(f"There is no notebook {name!r}. The book has {', '.join(known)}.")
    return known[name.removesuffix(".ipynb")]


def _literal(path: Path) -> str:
    """Escape braces, since papermill treats a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


def execute(notebook: Path, executed: Path, values: Mapping[str, Any]) -> None:
    """Run `notebook` in the current folder, with progress on the terminal, and save it as `executed`."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        result = papermill.execute_notebook(
            _literal(notebook),
            _literal(executed),
            dict(values),
            kernel_name="python3",
            kernel_manager_class=_OwnKernel,
            progress_bar={"desc": notebook.stem, "unit": "cell"},
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # it logs its own shutdown as an error
            stderr_file=sys.stderr,
            request_save_on_cell_execute=False,
        )
    except papermill.PapermillExecutionError as error:
        for kind in (InputError, NoResponseError, StorageError):
            if error.ename == kind.__name__:
                raise kind(error.evalue) from error
        raise NotebookError(
            f"{notebook.stem} failed in cell {error.exec_count}:\n\n{error.source}\n\n{error.ename}: {error.evalue}"
        ) from error
    except DeadKernelError as error:
        raise NotebookError(
            f"The kernel of {notebook.stem} died, perhaps because it ran out of memory."
        ) from error
    for cell in result.cells:
        if cell.metadata.papermill.exception:  # papermill treats sys.exit(0) as success
            raise NotebookError(
                f"{notebook.stem} did not finish: cell {cell.execution_count} called sys.exit."
            )
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.metadata.tags.append("remove-cell")
    executed.write_text(nbformat.writes(result), encoding="utf-8")


def exports(executed: Path, kind: str) -> Iterator[dict[str, Any]]:
    """What the notebook's calls of `page.table`, `page.summary` or `page.draft` stored. `kind` names the function."""
    for cell in nbformat.read(executed, as_version=4).cells:
        for output in cell.get("outputs", ()):
            if kind in (description := output.get("metadata", {}).get("advbook", {})):
                yield description
