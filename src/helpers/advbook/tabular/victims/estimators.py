"""A classifier that takes DataFrames, as scikit-learn's do."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular.frames import decoded_like
from advbook.tabular.schema import Schema
from advbook.tabular.victims import decisions
from advbook.tabular.victims.base import Victim, log_odds, model_errors


class Estimator(Victim):
    """An object with `predict_proba(DataFrame)`, or with `predict` and `decision_function`."""

    def __init__(
        self, classifier: Any, device: torch.device, schema: Schema, rows: pd.DataFrame, cutoff: float | None
    ) -> None:
        super().__init__(classifier, device, cutoff)
        self.schema, self.dtypes = schema, rows.dtypes
        # To scikit-learn's encoders None and NaN are two categories, so a gap keeps its own spelling.
        objects = [name for name in schema.features if rows[name].dtype == object and rows[name].hasnans]
        self.blanks = {name: rows[name][rows[name].isna()].iloc[0] for name in objects}
        given = [name for name in rows.columns if name in schema.features]
        self.order = list(getattr(classifier, "feature_names_in_", given))
        by_position = hasattr(classifier, "n_features_in_") and not hasattr(classifier, "feature_names_in_")
        if by_position and given != list(schema.features):
            raise InputError(
                "The classifier was fitted without column names, and the rows and the schema list the "
                "features in different orders. Put both in the order that it was fitted on."
            )
        if unknown := [name for name in self.order if name not in schema.features]:
            raise InputError(
                f"The classifier reads {unknown[0]!r}, which the schema lacks. Add it, with "
                "`mutable: false` if an attacker cannot change it."
            )
        self.rule = decisions.rule_of(classifier, self.cutoff)
        self.has_predict = hasattr(classifier, "predict")
        self.may_overrule = self.has_predict and not decisions.is_known(classifier)

    def _called(self, method: str, encoded: Tensor) -> Any:
        rows = decoded_like(self.schema, encoded, self.dtypes)
        for name, blank in self.blanks.items():
            rows[name] = pd.Series(np.where(rows[name].isna(), blank, rows[name]), dtype=object)
        return getattr(self.classifier, method)(rows[self.order])

    def _output(self, encoded: Tensor) -> Tensor:
        with model_errors(f"in {self.rule.method}"):
            output = np.array(self._called(self.rule.method, encoded), dtype=float)
        return torch.from_numpy(self.rule.scores(output)).to(self.device)

    def _predicted(self, encoded: Tensor) -> Tensor:
        with model_errors("in predict"):
            labels = np.asarray(self._called("predict", encoded)).ravel().tolist()
        # CatBoost may give a class as text.
        known = {key: position for position, name in enumerate(self.classes) for key in (str(name), name)}
        if len(labels) != len(encoded) or not known.keys() >= set(labels):
            raise InputError(
                f"The classifier's predict must give each row one of the classes {self.classes}, but for "
                f"{len(encoded)} rows it gave {len(labels)} values, such as "
                f"{[label for label in labels if label not in known][:3] or labels[:3]}. Give it an attribute "
                "classes_ with the class of each score."
            )
        return torch.tensor([known[label] for label in labels], device=self.device)

    def _decided(self, encoded: Tensor) -> Tensor:
        if self.cutoff is None:
            return self._predicted(encoded) if self.has_predict else self._columns(encoded).argmax(1)
        if self.may_overrule:
            # The cutoff replaces a `predict` that takes the likelier class. Any other must keep to the cutoff.
            predicted, output = self._predicted(encoded), self._columns(encoded)
            if (output.gather(1, predicted[:, None]) < output).any():
                return predicted
        return self._by_cutoff(encoded)

    def _doubtful(self, scores: Tensor) -> Tensor | None:
        # Code that we do not know may overrule its scores anywhere, so each query goes to `predict` too.
        if self.may_overrule:
            return scores.new_ones(len(scores), dtype=torch.bool)
        return super()._doubtful(scores) if self.has_predict or self.cutoff else None

    def _are_probabilities(self, output: Tensor) -> bool:
        return self.rule.method == "predict_proba" and super()._are_probabilities(output)

    def examine(self, sample: Tensor) -> None:
        super().examine(sample)
        if self.rule.threshold is not None:
            level = log_odds(self.rule.threshold) if self.gives_probabilities else self.rule.threshold
            self.offset = -level if self.rule.positive else level
        self.predict(sample)
