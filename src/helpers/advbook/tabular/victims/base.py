"""What an attack may ask of any classifier, and the checks that its scores agree with its decisions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from advbook.core.checks import Fraction, check
from advbook.core.errors import InputError, model_errors
from advbook.tabular.schema.schema import Schema

TIE = 1e-4  # scores this close may differ by rounding alone, so the owner's call decides between them


def _log(probabilities: Tensor) -> Tensor:
    # Adding, unlike clamping, keeps the gradient of a probability that has all but vanished.
    return (probabilities + torch.finfo(probabilities.dtype).tiny).log()


def log_odds(probability: float) -> float:
    """The logit of `probability`, kept finite at 0 and 1."""
    return float(np.diff(np.log(np.clip([1 - probability, probability], np.finfo(float).tiny, 1)))[0])


def _per_class(scores: Tensor) -> Tensor:
    """One score for each class. A single output is the second class's score, and the first's is 0."""
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


class Victim:
    """Maps encoded float64 rows `(..., width)` to scores `(..., classes)`, whose largest is the decision.

    If it `regresses`, its scores are 0 and its prediction, which is also its decision.
    `examine` comes first: it learns the classes, and how the classifier decides between them.
    """

    def __init__(self, classifier: Any, device: torch.device, cutoff: float | None, regresses: bool) -> None:
        self.regresses = regresses
        self.classifier, self.device = classifier, device
        self.cutoff = check("cutoff", cutoff, Fraction | None)
        self.classes: list[Any] = []
        self.differentiable = False  # autograd reaches the input
        self.has_gradients = False  # and brings something finite and not zero
        self.gives_probabilities = False
        self.has_predict = False
        self.may_overrule = False  # `predict` is the user's own code, so each query goes to it too
        self.notes: list[str] = []  # what had to be assumed about the classifier
        self.dtype: torch.dtype | None = None  # of the tensor that it takes, if it takes one
        self.rules: list[str] = []  # that a row must keep besides the schema's, for the classifier to know it
        self.offset = 0.0  # added to the second class's score, which moves a threshold to a margin of 0

    def _output(self, encoded: Tensor) -> Tensor:
        """What the classifier returns for `(rows, width)`."""
        raise NotImplementedError

    def _labels(self, encoded: Tensor) -> Any:
        """What the classifier's `predict` returns."""
        raise NotImplementedError

    def _takes(self, encoded: Tensor) -> Tensor | bool:
        """Which of the rows `predict` can be shown as they are."""
        return True

    def _returned(self, encoded: Tensor) -> list[Any]:
        with model_errors("in predict"):
            return np.asarray(self._labels(encoded)).ravel().tolist()

    def _ignore_predict(self, why: str) -> None:
        self.has_predict = self.may_overrule = False
        if self.cutoff is None:
            self.notes.append(
                f"The model's predict {why}, so the class with the largest score was taken for its decision. "
                "If your program decides at another probability, give that as cutoff."
            )

    def _examine_predict(self, sample: Tensor) -> None:
        """Let the user's own `predict` decide, unless it returns scores, as Keras's does."""
        self.has_predict = self.may_overrule = True
        if any(isinstance(x, float) and x % 1 > 0 and x not in self.classes for x in self._returned(sample)):
            self._ignore_predict("gives scores and not classes")

    def _predicted(self, encoded: Tensor) -> Tensor:
        labels = self._returned(encoded)
        # A class that has a name may come as its position, and CatBoost may give any class as text.
        known: dict[Any, int] = {at: at for at, name in enumerate(self.classes) if isinstance(name, str)}
        known |= {key: position for position, name in enumerate(self.classes) for key in (str(name), name)}
        if len(labels) != len(encoded) or not known.keys() >= set(labels):
            raise InputError(
                f"The classifier's predict must give each row one of the classes {self.classes}, but for "
                f"{len(encoded)} rows it gave {len(labels)} values, such as "
                f"{[label for label in labels if label not in known][:3] or labels[:3]}. Give it an attribute "
                "classes_ with the class of each score."
            )
        return torch.tensor([known[label] for label in labels], device=self.device)

    def _decided(self, encoded: Tensor) -> Tensor:
        """The positions of the classes that the owner's call gives: `predict`, or else the cutoff."""
        if self.cutoff is None:
            return self._predicted(encoded)
        output = self.outputs(encoded)
        if not self.gives_probabilities:
            output = _per_class(output).softmax(1)
        if self.may_overrule:
            # The cutoff replaces a `predict` that takes the likelier class. Any other must keep to the cutoff.
            predicted = self._predicted(encoded)
            if (output.gather(1, predicted[:, None]) < output).any():
                return predicted
        return (output[:, 1] >= self.cutoff).long()

    def snapped(self, encoded: Tensor) -> Tensor:
        """The rows that the classifier is really shown. They meet its `rules` exactly, and not to rounding."""
        return encoded

    def outputs(self, encoded: Tensor) -> Tensor:
        """What the classifier returns, as `(rows, columns)`. It needs no `examine`."""
        output = self._output(encoded)
        if output.ndim not in (1, 2) or len(output) != len(encoded) or not output.is_floating_point():
            raise InputError(
                f"For {len(encoded)} rows the classifier returned {output.dtype} of shape "
                f"{tuple(output.shape)}. It must return floats, one for each row and class."
            )
        output = output[:, None] if output.ndim == 1 else output
        if self.classes and len(self.classes) != (count := max(output.shape[1], 2)):
            raise InputError(f"The classifier names {len(self.classes)} classes but returns {count} scores.")
        return output

    def _scores(self, encoded: Tensor) -> Tensor:
        scores = _per_class(self.outputs(encoded))
        scores = (_log(scores) if self.gives_probabilities else scores).double()
        return scores + scores.new_tensor([0, self.offset]) if self.offset else scores

    def _tie_broken(self, encoded: Tensor, scores: Tensor, every: bool) -> Tensor:
        """`scores` with ties broken as the owner's call breaks them. Any other disagreement is an error.

        That call is made on `every` row, or only on the ties.
        """
        if not self.has_predict and self.cutoff is None:
            return scores
        asked = ~scores.isnan().any(1) & (every or scores.topk(2).values.diff()[:, 0] >= -TIE)
        if not len(rows := (asked & self._takes(encoded.detach())).nonzero()[:, 0]):
            return scores
        decided, (best, first) = self._decided(encoded[rows].detach()), scores[rows].detach().max(1)
        if not (differs := decided != first).any():
            return scores
        rows, decided, best, first = rows[differs], decided[differs], best[differs], first[differs]
        behind = best - scores[rows, decided].detach()
        if behind.max() > TIE:
            theirs, ours = (self.classes[int(side[behind.argmax()])] for side in (decided, first))
            raise InputError(
                f"The classifier's predict gives {theirs!r} for a row where its scores give {ours!r}, so its "
                "decision rule cannot be matched. If it decides at a fixed probability, give that as cutoff. "
                "Otherwise put the whole rule into predict_proba, so that the likeliest class is the decision."
            )
        return scores.index_put((rows, decided), behind + 1e-12 * (1 + best.abs()), accumulate=True)

    def __call__(self, encoded: Tensor) -> Tensor:
        flat = encoded.flatten(0, -2)
        with torch.set_grad_enabled(flat.requires_grad):
            scores = self._tie_broken(flat, self._scores(flat), every=self.may_overrule)
            return scores.unflatten(0, encoded.shape[:-1])

    def decisions(self, scores: Tensor) -> Tensor:
        """The position among `classes` that each row's scores stand for, or -1 where one of them is NaN."""
        if self.regresses:
            return scores[..., 1]
        return scores.argmax(-1).masked_fill(scores.isnan().any(-1), -1)

    @torch.no_grad()
    def predict(self, encoded: Tensor) -> Tensor:
        """The `decisions` on encoded rows, each confirmed by the owner's own call.

        It is an error if the scores, which guide every search, stand for another decision.
        """
        flat = encoded.flatten(0, -2)
        scores = self._tie_broken(flat, self._scores(flat), every=True)
        return self.decisions(scores).reshape(encoded.shape[:-1])

    @torch.no_grad()
    def answers(self, encoded: Tensor) -> bool:
        """Whether it gives these rows a class, and neither an error nor NaN."""
        try:
            return not self._output(encoded).isnan().any()
        except InputError:
            return False

    @torch.no_grad()
    def examine(self, sample: Tensor) -> None:
        """Learn what the classifier returns from valid rows, and refuse one that cannot be judged."""
        sample = sample.repeat(4, 1) if len(sample) < 4 else sample
        half = len(sample) // 2
        output, again = self.outputs(sample).double(), self.outputs(sample[:half]).double()
        spread = float(output.nan_to_num(0, 0, 0).abs().max())
        if not torch.allclose(again, output[:half], rtol=0, atol=1e-3 * spread, equal_nan=True):
            raise InputError(
                "The classifier gave two different outputs for the same row. It is random, or holds a "
                "network in training mode: call .eval() on it."
            )
        if self.regresses:
            if output.shape[1] != 1:
                raise InputError(f"A regressor must return one number for each row, not {output.shape[1]}.")
            return
        with model_errors("to name its classes"):
            classes = getattr(self.classifier, "classes_", range(max(output.shape[1], 2)))
        self.classes = np.asarray(classes).tolist()
        if len(self.classes) < 2:
            raise InputError(f"An attack needs two or more classes, and the classifier has {self.classes}.")
        if self.cutoff is not None and len(self.classes) > 2:
            raise InputError(f"cutoff is for two classes, and the classifier has {len(self.classes)}.")
        self.gives_probabilities = self._are_probabilities(output)
        self.outputs(sample[:half])  # checks their number against the classes

    def _are_probabilities(self, output: Tensor) -> bool:
        within = bool(((output >= 0) & (output <= 1)).all())
        if within and output.shape[1] == 1:
            raise InputError(
                "The classifier returns one number between 0 and 1 for each row, which could be a logit or a "
                "probability. Return one column for each class."
            )
        return within and bool(((output.sum(1) - 1).abs() < 1e-4).all())


def refused_gaps(victim: Victim, schema: Schema, encoded: Tensor) -> list[str]:
    """The nullable features that some of the encoded rows lack, and that the classifier cannot do without."""
    if not (missing := encoded.isnan()).any():
        return []
    # Each column's first value makes a complete row, so that one missing feature is tried at a time.
    complete = encoded.gather(0, missing.to(torch.uint8).argmin(0, keepdim=True)).to(victim.device)
    complete = complete.where(~complete.isnan(), schema.layout(victim.device).low)
    if not victim.answers(complete):
        return []  # the fault lies elsewhere
    refused = []
    for name, place in schema.slices.items():
        if schema.features[name].nullable and missing[:, place.start].any():
            lacking = complete.clone()
            lacking[:, place] = torch.nan
            refused += [name] * (not victim.answers(lacking))
    return refused
