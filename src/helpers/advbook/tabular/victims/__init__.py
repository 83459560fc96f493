"""The user's classifier behind one interface, judged as its owner runs it."""

from advbook.tabular.victims.base import Victim, refused_gaps
from advbook.tabular.victims.functions import evaluating, input_dtypes, same_columns
from advbook.tabular.victims.wrapping import takes_frames, victim_of

__all__ = [
    "Victim",
    "evaluating",
    "input_dtypes",
    "refused_gaps",
    "same_columns",
    "takes_frames",
    "victim_of",
]
