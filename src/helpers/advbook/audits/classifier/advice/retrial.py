"""The audit's attack once more, on a sample of its rows, against a changed model or under a changed schema."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor, nn

from advbook import tabular
from advbook.audits.classifier.model import in_batches
from advbook.audits.classifier.trial import Trial, robust_at
from advbook.tabular.schema.frames import class_positions
from advbook.tabular.search.state import batch_size
from advbook.tabular.victims import Victim

ROWS_WITH_GRADIENTS, ROWS_WITHOUT, MOST_REFERENCE_ROWS = 300, 100, 10_000


class Scorer(nn.Module):
    """A function from encoded rows to logits, as a module whose buffer tells an attack to call it in float64."""

    def __init__(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        super().__init__()
        self.function = function
        self.register_buffer("precision", torch.zeros((), dtype=torch.float64, device=device))

    def forward(self, encoded: Tensor) -> Tensor:
        """The logits."""
        return self.function(encoded)


@dataclass
class Retrial:
    """The first rows of `trial`, which are a random sample. A Series here has an entry for each of them."""

    trial: Trial

    def __post_init__(self) -> None:
        trial = self.trial
        self.victim, self.schema, self.plan = trial.victim, trial.dataset.schema, trial.plan
        count = ROWS_WITH_GRADIENTS if self.victim.has_gradients else ROWS_WITHOUT
        self.index = trial.labels.index[: min(count, trial.sampled)]
        self.robust = trial.robust.loc[self.index]
        self.right = robust_at(trial.result, 0).loc[self.index]
        self.broken = self.right & ~self.robust
        self.clean = self.encoded(trial.dataset.rows.loc[self.index])
        self.examples = self.encoded(trial.result.adversarial(self.plan.budget).loc[self.index])

    @cached_property
    def truth(self) -> pd.Series:
        """The position of the class that must stand."""
        return self.positions(self.trial.labels.loc[self.index])

    def positions(self, labels: pd.Series) -> pd.Series:
        """Each label's position among the model's classes."""
        return pd.Series(class_positions(labels.to_numpy(), self.victim.classes), labels.index)

    def encoded(self, rows: pd.DataFrame) -> Tensor:
        """`rows` as the model takes them."""
        return self.schema.encode(rows, torch.float64).to(self.victim.device)

    def decided(self, encoded: Tensor) -> Tensor:
        """The position of the class that the audited model gives each row."""
        return in_batches(self.victim, self.schema, encoded, decide=True)

    @cached_property
    def others(self) -> pd.DataFrame:
        """Valid rows in random order, for a check or a yardstick to learn from.

        They exclude the sample, unless that is of one class or decision, which would then be too rare among them.
        """
        donors, is_selected = self.trial.donors, len(self.trial.labels) < len(self.trial.held_out)
        return donors[is_selected | ~donors.index.isin(self.index)].iloc[:MOST_REFERENCE_ROWS]

    @torch.no_grad()
    def answers(
        self, scorer: Callable[[Tensor], Tensor], encoded: Tensor, index: pd.Index | None = None
    ) -> pd.Series:
        """The position of the class that `scorer` gives to each `encoded` row of the sample, or of `index`."""
        classes = [scorer(batch).argmax(1) for batch in encoded.split(batch_size(self.schema))]
        return pd.Series(torch.cat(classes).cpu().numpy(), self.index if index is None else index)

    def standing(
        self,
        among: pd.Series,
        scorer: Callable[[Tensor], Tensor] | None = None,
        schema: tabular.Schema | None = None,
        truth: pd.Series | None = None,
        victim: Victim | None = None,
    ) -> pd.Series:
        """Attack the rows `among` at the budget, as hard as the audit had to, and say which of them stand.

        `scorer` or `victim`, `schema` and `truth` replace the audited model, its schema and the labels' positions.
        """
        if (index := among.index[among]).empty:
            return among
        trial, plan, device = self.trial, self.plan, self.victim.device
        model, labels, cutoff = victim or trial.subject, trial.labels, plan.cutoff
        if scorer is not None:
            model, labels, cutoff = Scorer(scorer, device), self.truth if truth is None else truth, None
        for effort, seed in [
            (plan.effort, plan.seed),
            *((x.effort, x.seed) for x in trial.rounds if x.added),
        ]:
            problem = (
                model,
                trial.dataset.rows.loc[index],
                plan.shift or labels.loc[index],
                schema or self.schema,
                plan.budget,
            )
            method = replace(trial.method, effort=effort)
            result = tabular.attack(
                *problem, method=method, norm=plan.norm, cutoff=cutoff, seed=seed, device=device
            )
            if (index := index[robust_at(result, plan.budget)]).empty:
                break
        return pd.Series(among.index.isin(index), among.index)
