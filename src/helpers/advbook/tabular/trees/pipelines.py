"""The steps before a tree ensemble, and the feature that each of its inputs comes from.

Each step that is allowed makes an output from one input alone. Where that input is a number with no list of
values, the output never falls as it rises.
"""

from typing import Any

import numpy as np
import pandas as pd

from advbook.tabular.trees.libraries import ENSEMBLES, NotTreesError, family_of, kind_of
from advbook.tabular.victims.codings import selections
from advbook.tabular.victims.inputs import Inputs

SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
WRAPPERS = {
    "GridSearchCV": "best_estimator_",
    "RandomizedSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "FixedThresholdClassifier": "estimator_",
    "TunedThresholdClassifierCV": "estimator_",
}


def unwrapped(model: Any) -> list[Any]:
    """The steps that a row goes through, with the ensemble last."""
    kind = kind_of(model)
    if kind in WRAPPERS:
        return unwrapped(getattr(model, WRAPPERS[kind], model.estimator))
    if kind == "Pipeline":
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        return [*steps, *unwrapped(model[-1])]
    if family_of(model) not in ENSEMBLES:
        raise NotTreesError(f"is a {kind}")
    return [model]


def sources(step: Any, names: list[str], inputs: Inputs) -> list[str]:
    """The feature behind each column that comes out of `step`, given the `names` behind those that go in."""
    kind = kind_of(step)
    if step in (None, "passthrough") or (kind == "FunctionTransformer" and step.func is None):
        return names
    if kind == "Pipeline":
        for _, part in step.steps:
            names = sources(part, names, inputs)
        return names
    if kind == "ColumnTransformer" and not step.transformer_weights:
        parts = (sources(part, [names[k] for k in places], inputs) for part, places, _ in selections(step))
        return [name for part in parts for name in part]
    numbers = [
        name for name in names if not inputs.schema.features[name].values and name not in inputs.numbers
    ]
    if kind in SCALERS:
        # It would round in float32 or in float64, as the other values of a batch decide.
        if narrow := [name for name in names if str(inputs.dtypes[name]).lower() in ("float32", "float16")]:
            raise NotTreesError(f"scales {narrow[0]} in {inputs.dtypes[narrow[0]]}: give the rows as float64")
        return names
    if kind == "SimpleImputer" and not (numbers and pd.notna(step.missing_values)):
        kept = np.flatnonzero(pd.notna(step.statistics_) | step.keep_empty_features)
        return [names[k] for k in (*kept, *(step.indicator_.features_ if step.add_indicator else ()))]
    if kind in ("OneHotEncoder", "OrdinalEncoder") and not numbers:
        return np.repeat(names, step._n_features_outs if kind == "OneHotEncoder" else 1).tolist()
    known = kind in ("SimpleImputer", "OneHotEncoder", "OrdinalEncoder")
    raise NotTreesError(
        f"has the step {kind}" + (f", which singles out values of {numbers[0]}" if known else "")
    )
