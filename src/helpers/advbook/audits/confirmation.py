"""Confirmation rounds: before an audit passes a model, it attacks again with more effort and new seeds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Round:
    """One further attack: how many rows or series it `attacked`, and on how many it found more (`added`)."""

    effort: int
    seed: int
    attacked: int
    added: int


def schedule(efforts: Iterable[int], seed: int) -> Iterator[tuple[int, int]]:
    """The effort and the seed of each round, after a first attack with `seed`."""
    return ((effort, (seed + count) % 2**32) for count, effort in enumerate(efforts, 1))
