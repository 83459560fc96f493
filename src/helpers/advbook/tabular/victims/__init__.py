"""The user's classifier behind one interface, judged as its owner runs it."""

from advbook.tabular.victims.base import Victim, refused_gaps
from advbook.tabular.victims.codings import codings_of
from advbook.tabular.victims.inputs import unknown_value
from advbook.tabular.victims.parts import by_position, columns_read
from advbook.tabular.victims.wrapping import only_predicts, takes_frames, victim_of

__all__ = [
    "Victim",
    "by_position",
    "codings_of",
    "columns_read",
    "only_predicts",
    "refused_gaps",
    "takes_frames",
    "unknown_value",
    "victim_of",
]
