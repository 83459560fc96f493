"""Probabilistic forecasters, their expectations, and attacks on them (Dang-Nhu et al., 2020)."""

from advbook.forecast.adapters.chronos import from_chronos
from advbook.forecast.adapters.frames import FrameForecaster
from advbook.forecast.adapters.functions import SampleFunction, TorchForecaster
from advbook.forecast.adapters.gluonts import from_gluonts
from advbook.forecast.adapters.nixtla import from_nixtla
from advbook.forecast.attacks.entry import attack
from advbook.forecast.attacks.result import AttackResult
from advbook.forecast.attacks.transfers import transfer
from advbook.forecast.inference.certificates import certify
from advbook.forecast.inference.expectation import expect, gradient
from advbook.forecast.inference.observations import AtLeast, AtMost, Belief, Event, RatioEquals, ValueEquals
from advbook.forecast.inference.quantiles import Coverage, IntervalWidth, Quantile
from advbook.forecast.inference.sampling import Paths, sample
from advbook.forecast.inference.statistics import (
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
from advbook.forecast.inputs.channels import Past
from advbook.forecast.methods.penalty import ELECTRICITY_PENALTY, Penalty
from advbook.forecast.methods.pgd import PGD
from advbook.forecast.methods.projected import Projected
from advbook.forecast.methods.queries.search import Queries
from advbook.forecast.methods.queries.simple import LevelShift, RandomSearch, Spike, Ties
from advbook.forecast.methods.settings import SearchSettings
from advbook.forecast.models.architecture import DEEPAR, Architecture
from advbook.forecast.models.base import Model
from advbook.forecast.models.forecaster import Forecaster, load
from advbook.forecast.models.fused.lstm import torch_path
from advbook.forecast.models.smoothing import Smoothed
from advbook.forecast.threats.limits import Limits
from advbook.forecast.training.defences import AdversarialTraining, NoiseAugmentation
from advbook.forecast.training.fitting import Training, fit, harden

__all__ = [
    "DEEPAR",
    "ELECTRICITY_PENALTY",
    "PGD",
    "AdversarialTraining",
    "Architecture",
    "AtLeast",
    "AtMost",
    "AttackResult",
    "Belief",
    "Call",
    "Coverage",
    "CumulativeReturn",
    "Event",
    "Forecaster",
    "FrameForecaster",
    "HighestRatio",
    "IntervalWidth",
    "LevelShift",
    "LimitBuy",
    "LimitSell",
    "Limits",
    "LowestRatio",
    "Model",
    "NoiseAugmentation",
    "Past",
    "PathFunction",
    "Paths",
    "Peak",
    "Penalty",
    "Projected",
    "Put",
    "Quantile",
    "Queries",
    "RandomSearch",
    "RatioEquals",
    "SampleFunction",
    "SearchSettings",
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
    "from_chronos",
    "from_gluonts",
    "from_nixtla",
    "gradient",
    "harden",
    "load",
    "sample",
    "torch_path",
    "transfer",
]
