"""The authors' trained forecasters, as this project's own."""

from advbook.studies.authors import load

__all__ = ["load"]
