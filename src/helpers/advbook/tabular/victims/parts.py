"""The fitted estimators inside one that wraps them, and the columns that they read."""

from collections.abc import Iterable
from typing import Any

_WRAPPED = {
    "BaseSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "RFE": "estimator_",
    "SelfTrainingClassifier": "estimator_",
}


def is_a(model: Any, *names: str) -> bool:
    """Whether its class, or a base of it, has one of these names. That needs no optional library."""
    return any(base.__name__ in names for base in type(model).__mro__)


def _wrapped(model: Any) -> list[Any]:
    return [getattr(model, name) for kind, name in _WRAPPED.items() if is_a(model, kind)]


def delegates(model: Any) -> list[Any]:
    """`model`, and in turn each estimator that it hands `predict` on to."""
    if is_a(model, "Pipeline"):
        return [model, *delegates(model[-1])]
    inner = [model.final_estimator_] if is_a(model, "StackingClassifier") else _wrapped(model)
    return [model, *(delegates(inner[0]) if inner else ())]


def members(model: Any) -> list[Any]:
    """The estimators to which `model` hands its input unchanged."""
    if is_a(model, "BaseThresholdClassifier"):
        return [getattr(model, "estimator_", model.estimator)]
    if is_a(model, "CalibratedClassifierCV"):
        return [part.estimator for part in model.calibrated_classifiers_]
    if is_a(model, "VotingClassifier", "StackingClassifier", "OneVsRestClassifier"):
        return list(model.estimators_)
    if is_a(model, "FeatureUnion"):
        return [part for _, part in model.transformer_list]
    return [] if is_a(model, "RFE") else _wrapped(model)


def _readers(model: Any) -> list[Any]:
    """`model`, and each of its parts that gets the very same input."""
    parts = members(model)
    if is_a(model, "Pipeline"):
        parts = [step for _, step in model.steps if step not in (None, "passthrough")][:1]
    return [model, *(reader for part in parts for reader in _readers(part))]


def _names(model: Any) -> list[str]:
    if not is_a(model, "CatBoost"):
        return [str(name) for name in getattr(model, "feature_names_in_", ())]
    names = model.feature_names_ or []
    return [] if names == [str(place) for place in range(len(names))] else names


def columns_read(model: Any, columns: Iterable[str] = ()) -> list[str]:
    """The names of the columns that `model` was fitted on, in order, or none if it does not say.

    LightGBM writes a space as an underscore, and `columns` shows where it did.
    """
    readers, columns = _readers(model), list(columns)
    names = next(filter(None, map(_names, readers)), [])
    if not any(is_a(reader, "LGBMModel") for reader in readers):
        return names
    spaced = {column.replace(" ", "_"): column for column in columns if isinstance(column, str)}
    return [name if name in columns else spaced.get(name, name) for name in names]


def by_position(model: Any) -> bool:
    """Whether it was fitted on columns without names."""
    return hasattr(model, "n_features_in_") and not columns_read(model)
