"""A classifier that takes DataFrames, as scikit-learn's do."""

from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import model_errors
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims import decisions
from advbook.tabular.victims.base import Victim, log_odds
from advbook.tabular.victims.inputs import Inputs


class Estimator(Victim):
    """An object with `predict_proba(DataFrame)`, or with `predict` and `decision_function`, or a regressor."""

    def __init__(
        self,
        classifier: Any,
        device: torch.device,
        schema: Schema,
        rows: pd.DataFrame,
        cutoff: float | None,
        regresses: bool,
    ) -> None:
        super().__init__(classifier, device, cutoff, regresses)
        self.inputs = Inputs(classifier, schema, rows)
        self.rules = self.inputs.rules
        self.notes = [
            f"The model keeps no list of the values of {name}. Their codes were taken to follow this order: "
            f"{', '.join(map(str, coding.values[:30]))}."
            for name, coding in self.inputs.codings.items()
            if coding.by_codes and not coding.stated
        ]
        self.rule = decisions.Rule("predict") if regresses else decisions.rule_of(classifier, self.cutoff)
        self.has_predict = hasattr(classifier, "predict") and not regresses
        self.may_overrule = self.has_predict and not decisions.is_known(classifier)

    def clipped(self, low: Tensor, high: Tensor) -> Self:
        """This victim behind a step that clips each encoded column. Its trees can still be read."""
        other = copy(self)
        other.inputs = copy(self.inputs)
        other.inputs.clip = low.cpu(), high.cpu()
        return other

    def _output(self, encoded: Tensor) -> Tensor:
        rows = self.inputs.frame(encoded)
        with model_errors(f"in {self.rule.method}"):
            output = np.array(getattr(self.classifier, self.rule.method)(rows), dtype=float)
        return torch.from_numpy(self.rule.scores(output)).to(self.device)

    def snapped(self, encoded: Tensor) -> Tensor:
        return self.inputs.snapped(encoded)

    def _labels(self, encoded: Tensor) -> Any:
        return self.classifier.predict(self.inputs.frame(encoded))

    def _are_probabilities(self, output: Tensor) -> bool:
        return self.rule.method == "predict_proba" and super()._are_probabilities(output)

    def examine(self, sample: Tensor) -> None:
        super().examine(sample)
        if self.rule.threshold is not None:
            level = log_odds(self.rule.threshold) if self.gives_probabilities else self.rule.threshold
            self.offset = -level if self.rule.positive else level
        if self.may_overrule:
            self._examine_predict(sample)
        self.predict(sample)
