"""Probabilistic forecasters, their expectations, and attacks on them (Dang-Nhu et al., 2020)."""

from advbook.forecast.architecture import DEEPAR, Architecture
from advbook.forecast.attacks import attack
from advbook.forecast.certificates import certify
from advbook.forecast.defences import AdversarialTraining, NoiseAugmentation
from advbook.forecast.estimators import gradient
from advbook.forecast.expectation import expect
from advbook.forecast.fused.lstm import torch_path
from advbook.forecast.gluon import from_gluonts
from advbook.forecast.interface import Model
from advbook.forecast.limits import Limits
from advbook.forecast.model import Forecaster, load
from advbook.forecast.observations import AtLeast, AtMost, Belief, Event, RatioEquals, ValueEquals
from advbook.forecast.penalty import ELECTRICITY_PENALTY, Penalty
from advbook.forecast.projected import Projected
from advbook.forecast.queries import Queries
from advbook.forecast.result import AttackResult
from advbook.forecast.sampling import Paths, sample
from advbook.forecast.simple import LevelShift, RandomSearch, Spike, Ties
from advbook.forecast.smoothing import Smoothed
from advbook.forecast.statistics import (
    Call,
    CumulativeReturn,
    HighestRatio,
    LimitBuy,
    LimitSell,
    LowestRatio,
    PathFunction,
    Peak,
    Put,
    Total,
    ValueAt,
)
from advbook.forecast.training import Training, fit, harden
from advbook.forecast.transfers import transfer
from advbook.forecast.wrappers import SampleFunction, TorchForecaster

__all__ = [
    "DEEPAR",
    "ELECTRICITY_PENALTY",
    "AdversarialTraining",
    "Architecture",
    "AtLeast",
    "AtMost",
    "AttackResult",
    "Belief",
    "Call",
    "CumulativeReturn",
    "Event",
    "Forecaster",
    "HighestRatio",
    "LevelShift",
    "LimitBuy",
    "LimitSell",
    "Limits",
    "LowestRatio",
    "Model",
    "NoiseAugmentation",
    "PathFunction",
    "Paths",
    "Peak",
    "Penalty",
    "Projected",
    "Put",
    "Queries",
    "RandomSearch",
    "RatioEquals",
    "SampleFunction",
    "Smoothed",
    "Spike",
    "Ties",
    "TorchForecaster",
    "Total",
    "Training",
    "ValueAt",
    "ValueEquals",
    "attack",
    "certify",
    "expect",
    "fit",
    "from_gluonts",
    "gradient",
    "harden",
    "load",
    "sample",
    "torch_path",
    "transfer",
]
