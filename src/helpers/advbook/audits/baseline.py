"""An earlier audit, read from its `summary.json` of any released format, to compare a model with."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from advbook.audits.report import SUMMARY_VERSION, Audit, plain
from advbook.core.errors import InputError


def migrated(summary: Mapping[str, Any]) -> dict[str, Any]:
    """`summary` in today's format, with every field that it had. `written_as` is the format that it came in."""
    absent: dict[str, Any] = {"identity": None, "outcomes": [], "comparison": []}  # not in format 1
    version = {"format_version": SUMMARY_VERSION, "written_as": summary["format_version"]}
    return absent | dict(summary) | version


@dataclass(frozen=True)
class Baseline:
    """An earlier audit: its `name` for messages, and its `summary` in today's format."""

    name: str
    summary: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        if field not in self.summary:
            raise InputError(f"baseline {self.name} has no field {field!r}. Audit that model again.")
        return self.summary[field]

    def require(self, **settings: object) -> None:
        """Refuse a baseline whose fields differ from these, since its figures answer another question."""
        for name, value in plain(settings).items():
            if (earlier := self.summary.get(name)) != value:
                raise InputError(
                    f"baseline {self.name} was audited with {name} {json.dumps(earlier, ensure_ascii=False)}, and "
                    f"this audit has {json.dumps(value, ensure_ascii=False)}. A comparison needs the same in both."
                )

    def outcomes(self, *columns: str) -> pd.DataFrame:
        """These columns of what happened to each row or window, which a paired comparison needs."""
        try:
            return pd.DataFrame(self.summary["outcomes"])[list(columns)]
        except (KeyError, ValueError, TypeError):
            raise InputError(
                f"baseline {self.name} (format {self.summary['written_as']}) does not say what happened to each row "
                "or window, so it cannot be paired with this audit. Audit that model again, or name both in model."
            ) from None


def _read(path: Path) -> Any:
    file = path / "summary.json" if os.path.isdir(path) else path  # noqa: PTH112  Path raises on long text
    advice = "Give the folder of an earlier report, or its summary.json."
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"baseline cannot be read from {file}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"baseline {file} is not valid JSON ({error}). {advice}") from None


def read_baseline(given: object, audit: str) -> Baseline:
    """The earlier `audit` that is `given` as a report's folder, its `summary.json`, an audit or its `summary`."""
    if isinstance(given, str | Path):
        name, summary = str(given), _read(Path(given))
    else:
        name, summary = "(the earlier audit)", given.summary if isinstance(given, Audit) else given
    if not isinstance(summary, Mapping) or type(version := summary.get("format_version")) is not int:
        raise InputError(f"baseline {name} is not the summary of an audit: it has no format_version.")
    if not 1 <= version <= SUMMARY_VERSION:
        raise InputError(
            f"baseline {name} has format {version}, and this advbook reads 1 to {SUMMARY_VERSION}. Upgrade advbook."
        )
    if summary.get("audit") != audit:
        raise InputError(f"baseline {name} is the audit of a {summary.get('audit')}, not of a {audit}.")
    return Baseline(name, migrated(summary))
