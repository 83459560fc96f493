"""Attacks on tabular classifiers that keep to a schema's types, bounds and rules."""

from advbook.tabular.attacks import attack
from advbook.tabular.classifier import Classifier, load
from advbook.tabular.defence import AdversarialTraining
from advbook.tabular.features import Feature
from advbook.tabular.methods import CAA, CAPGD, CPGD, MOEVA, Auto, Borrow, Corners, LowProFool, Switches
from advbook.tabular.proofs import ProofResult, prove
from advbook.tabular.result import AttackResult
from advbook.tabular.schema import Schema
from advbook.tabular.training import fit
from advbook.tabular.unconstrained import PGD
from advbook.tabular.valid_examples import ValidExamples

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
    "LowProFool",
    "ProofResult",
    "Schema",
    "Switches",
    "ValidExamples",
    "attack",
    "fit",
    "load",
    "prove",
]
