"""A classifier that takes DataFrames, as scikit-learn's do."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular.schema import Schema
from advbook.tabular.victims import decisions
from advbook.tabular.victims.base import Victim, log_odds, model_errors
from advbook.tabular.victims.inputs import Inputs


class Estimator(Victim):
    """An object with `predict_proba(DataFrame)`, or with `predict` and `decision_function`."""

    def __init__(
        self, classifier: Any, device: torch.device, schema: Schema, rows: pd.DataFrame, cutoff: float | None
    ) -> None:
        super().__init__(classifier, device, cutoff)
        self.inputs = Inputs(classifier, schema, rows)
        self.rules = self.inputs.rules
        self.rule = decisions.rule_of(classifier, self.cutoff)
        self.has_predict = hasattr(classifier, "predict")
        self.may_overrule = self.has_predict and not decisions.is_known(classifier)

    def _output(self, encoded: Tensor) -> Tensor:
        rows = self.inputs.frame(encoded)
        with model_errors(f"in {self.rule.method}"):
            output = np.array(getattr(self.classifier, self.rule.method)(rows), dtype=float)
        return torch.from_numpy(self.rule.scores(output)).to(self.device)

    def _predicted(self, encoded: Tensor) -> Tensor:
        rows = self.inputs.frame(encoded)
        with model_errors("in predict"):
            labels = np.asarray(self.classifier.predict(rows)).ravel().tolist()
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
            return self._predicted(encoded) if self.has_predict else self.outputs(encoded).argmax(1)
        if self.may_overrule:
            # The cutoff replaces a `predict` that takes the likelier class. Any other must keep to the cutoff.
            predicted, output = self._predicted(encoded), self.outputs(encoded)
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
