"""Attacks on tabular classifiers and regressors that keep to a schema's types, bounds and rules."""

from advbook.tabular.attacks import attack
from advbook.tabular.criteria import Shift
from advbook.tabular.methods import CAA, CAPGD, CPGD, MOEVA, Auto, Borrow, Corners, LowProFool, Switches
from advbook.tabular.models.classifier import Classifier, load
from advbook.tabular.proofs import ProofResult, SmallestChanges, prove, smallest_changes
from advbook.tabular.result import AttackResult
from advbook.tabular.schema.features import Feature
from advbook.tabular.schema.schema import Schema
from advbook.tabular.shifts import LargestShifts, largest_shifts
from advbook.tabular.training.defence import AdversarialTraining
from advbook.tabular.training.fitting import fit
from advbook.tabular.training.unconstrained import PGD
from advbook.tabular.training.valid_examples import ValidExamples

__all__ = [
    "CAA",
    "CAPGD",
    "CPGD",
    "MOEVA",
    "PGD",
    "AdversarialTraining",
    "AttackResult",
    "Auto",
    "Borrow",
    "Classifier",
    "Corners",
    "Feature",
    "LargestShifts",
    "LowProFool",
    "ProofResult",
    "Schema",
    "Shift",
    "SmallestChanges",
    "Switches",
    "ValidExamples",
    "attack",
    "fit",
    "largest_shifts",
    "load",
    "prove",
    "smallest_changes",
]
