"""What an attacker may do to some windows: the norm, the bounds on each value, and the limits."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from advbook.core.checks import check
from advbook.core.errors import InputError
from advbook.forecast.inputs.windows import Selection, Windows
from advbook.forecast.threats.limits import Limits
from advbook.forecast.threats.norms import Norm, norm_for
from advbook.forecast.threats.region import Region

_ROUNDING = 4 * np.finfo(float).eps  # the relative error of a value that was rebuilt in float64


@dataclass(frozen=True, eq=False)
class ThreatModel:
    """It projects a perturbation δ onto what is allowed, applies it, and checks the attacked values.

    δ is in the budget's units. Arrays have the held inputs' values side by side, in float64.
    Indexing selects windows.
    """

    windows: Windows
    norm: Norm
    limits: Limits = field(default_factory=Limits)
    device: torch.device | None = None  # where a search runs

    @classmethod
    def of(
        cls,
        windows: Windows,
        norm: str | Norm,
        limits: Limits | None = None,
        device: torch.device | None = None,
    ) -> "ThreatModel":
        """From a user's `norm` and `limits`, which must leave something to change."""
        check("limits", limits, Limits | None)
        if limits and limits.keep_total and len(windows.held) > 1:
            raise InputError("keep_total keeps the total of one input, so perturb must name one.")
        domain = min((windows.input(name).domain for name in windows.held), key=lambda one: one.proportional)
        threat = cls(windows, norm_for(norm, domain), limits or Limits(), device)
        if limits is not None:
            parts = np.array_split(np.arange(len(windows)), len(windows) // 4096 + 1)  # to bound the memory
            if max((threat[rows].units > 0).sum(-1).max() for rows in parts) <= limits.keep_total:
                raise InputError("The limits leave no value that can change, in any window.")
        return threat

    def __getitem__(self, rows: Selection) -> "ThreatModel":
        return replace(self, windows=self.windows[rows])

    @cached_property
    def clean(self) -> np.ndarray:
        return self.windows.side_by_side(Windows.exact)

    @cached_property
    def lowest(self) -> np.ndarray:
        return self.windows.side_by_side(Windows.lowest)

    @cached_property
    def units(self) -> np.ndarray:
        """The change that a δ of 1 makes to each value: zero for one that may not change."""
        movable = self.windows.side_by_side(lambda one: one.domain.movable(one.exact()))
        changeable = movable & self.windows.side_by_side(self.limits.changeable)
        return np.where(changeable, self.windows.side_by_side(self.norm.unit), 0)

    @cached_property
    def floor(self) -> np.ndarray:
        """The least δ that each value allows."""
        return self._in_units(self.lowest - self.clean)

    @cached_property
    def ticks(self) -> np.ndarray | None:
        return self.limits.ticks(self.windows)

    def _in_units(self, change: np.ndarray) -> np.ndarray:
        return np.divide(change, self.units, out=np.zeros_like(self.units), where=self.units > 0)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.device or "cpu")

    @cached_property
    def region(self) -> Region:
        """The allowed δ, for a search to project onto."""
        new, high = self._tensor, np.where(self.units > 0, self.limits.cap or np.inf, 0)
        weights = new(self.units) if self.limits.keep_total else None
        tick = None if self.ticks is None else new(self.ticks) / new(self.units)
        low = new(np.maximum(self.floor, -high))
        return Region(self.norm.ball, low, new(high), weights, tick, self.limits.points)

    def project(self, deltas: Tensor, budgets: tuple[float, ...]) -> np.ndarray:
        """A search's `deltas` `(budgets, W, values)`, shrunk by more than any rounding so that `check` passes."""
        resolution = self._in_units(np.abs(self.clean)).max(-1, keepdims=True)
        lost = (budgets[-1] > 0) & (budgets[-1] < 100 * torch.finfo(deltas.dtype).eps * resolution[:, 0])
        if lost.any():
            raise InputError(
                f"Even the largest budget is lost in the model's rounding for {self.windows.first(lost)}, so it "
                "would look robust. Use larger budgets, or take a large constant off the series."
            )
        slack, projected = 1e-15 * resolution * self.units.shape[1] ** 0.5, []
        deltas = deltas.cpu().double() * torch.from_numpy(self.units > 0)
        for delta, budget in zip(deltas, budgets, strict=True):
            radius = torch.from_numpy((budget * (1 - 3e-7) - slack).clip(0))
            if self.limits.constrain_the_ball:
                projected.append(self.region.exact(delta, budget, radius, slack))
            else:
                projected.append(self.norm.ball.project(delta, radius).numpy())
        return np.stack(projected)

    def apply(self, delta: np.ndarray) -> np.ndarray:
        """The attacked values that the user gets. `delta` may have a first axis for the budgets."""
        if (tick := self.ticks) is None:
            return np.maximum(self.clean + delta * self.units, self.lowest)
        clean, moves = self.clean, np.rint(delta * self.units / tick)
        # Dividing by 100 gives the very number that a user writes as 12.35. Multiplying by 0.01 may not.
        count, per_unit = np.rint(clean / tick), 1 / tick
        moved = np.where(count / per_unit == clean, (count + moves) / per_unit, clean + moves * tick)
        return np.where(moves == 0, clean, np.maximum(moved, self.lowest))

    @cached_property
    def _on_device(self) -> list[Tensor]:
        parts = self.clean, self.units, self.lowest, self.ticks
        return [self._tensor(part) for part in parts if part is not None]

    def probe(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """`apply` for a search, whose `delta` need not be allowed. Floors and whole ticks come out exactly."""
        clean, units, lowest, *ticks = (part[rows] for part in self._on_device)
        change = delta * units
        for tick in ticks:
            whole = (change / tick).round() * tick
            change = whole.where((change - whole).abs() < 1e-6 * whole.abs(), change)
        return torch.maximum(clean + change, lowest).to(delta)

    def refused(self, attacked: np.ndarray) -> np.ndarray:
        """Which `attacked` values lie outside their input's domain."""
        places = self.windows.places.items()
        return np.concatenate(
            [self.windows.input(name).domain.refuses(attacked[..., at]) for name, at in places], -1
        )

    def check(self, attacked: np.ndarray, budget: float) -> np.ndarray:
        """The norm `(W,)` of the change to `attacked`, which must be allowed. This reads no search's δ."""
        clean, limits, size = self.clean, self.limits, self.norm.ball.size
        change = np.where(np.isnan(clean) & np.isnan(attacked), 0, attacked - clean)
        with np.errstate(divide="ignore"):
            delta = np.divide(change, self.units, out=np.zeros_like(change), where=change != 0)
        norms = size(torch.from_numpy(delta)).numpy()
        rounding = _ROUNDING * (np.abs(clean) + np.abs(attacked))
        broken, leeway = {"domain": self.refused(attacked)}, np.zeros_like(change)
        if (tick := self.ticks) is not None:  # whole ticks may meet a bound exactly, and pass it by rounding
            leeway = self._in_units(_ROUNDING * np.fmax(np.abs(clean), np.abs(attacked))) * (change != 0)
            broken["tick"] = np.abs(change - np.rint(change / tick) * tick) > rounding
        broken["mask"] = (change != 0) & ~self.windows.side_by_side(limits.changeable)
        if limits.points is not None:
            broken["points"] = (change != 0).sum(-1) > limits.points
        if limits.cap is not None:
            broken["cap"] = np.abs(change) > (limits.cap + leeway) * self.units
        if limits.keep_total:
            broken["keep_total"] = np.abs(change.sum(-1)) > np.nansum(rounding, -1)
        broken["norm"] = ~(norms <= budget + size(torch.from_numpy(leeway)).numpy())
        for rule, wrong in broken.items():
            if wrong.any():
                window = self.windows.first(np.asarray(wrong.reshape(len(clean), -1).any(-1)))
                raise RuntimeError(
                    f"The search gave an invalid history for {window} at the budget {budget}: {rule}."
                )
        return np.minimum(norms, budget)
