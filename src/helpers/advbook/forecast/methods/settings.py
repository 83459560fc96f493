"""The constants of the default search."""

from dataclasses import dataclass, replace

from advbook.core.checks import Count, Flag, NonNegative, Positive, Settings
from advbook.core.descent import Schedule


@dataclass(frozen=True)
class Stage:
    """One kind of PGD run. It takes `share` of the search's steps, and `extra` more, rounded down.

    Its steps fall from `first` to `last`, as shares of the radius. With `damping` they are preconditioned as in
    RMSprop, with that share of the mean squared gradient added. `label` names its random numbers.
    """

    label: str
    share: float
    first: float
    last: float
    momentum: float
    damping: float | None = None
    extra: float = 0

    def schedule(self, steps: int) -> Schedule:
        return Schedule(int(self.share * steps + self.extra + 1e-9), self.first, self.last, self.momentum)


@dataclass(frozen=True)
class SearchSettings(Settings):
    """The constants of `Projected`, which were chosen on validation windows. Cosines are with the clean gradient.

    Attributes:
        steps: the effort at one radius. Each stage takes a share of it.
        thorough: try ramps wherever the gain is not linear, and restart at the largest radius.
        first_radius: the radii start at this or below, under a relative or a scaled norm. Further out, a search
            may find only saturation.
        below_least_budget: they also start this many times below the least budget.
        least_growth, most_growth: the bounds of the ratio of one radius to the last.
        clean_samples: how many times the usual samples the clean gradient gets.
        linear, nonlinear: above the first cosine one step solves a radius. Below the second it gets every stage.
        ramp_lengths: how many of the last values each ramp initialisation covers.
        escape_steps: scales the steps of `escape` from the warm start, from zero and from a ramp.
        new_peak: a ramp that gains this many times what the other starts did has found another local maximum.
        stalled: a gain that grows by less than this share of the radius' growth has stalled.
        converged: a run stops once it has this share of the most that its gradient promises in the ball.
        overshoot: it also stops once it has this many times the gain that meets the target.
        on_surface: beyond this share of the radius, the gradient is projected onto the sphere's tangent.
        least_step, decay: a preconditioned stage's least scale as a share of the radius, and RMSprop's rate.
        truncated_energy: a truncated context keeps this share of the squared gradient, on random returns.
        truncation_loss: a window whose gradient loses this share to truncation is finished on its whole history.
        least_truncated, most_kept: a context is truncated only from this length, and to at most this share.
        refine: for a radius between the two cosines, from the linearised solution.
        ramp: a trial of each ramp initialisation.
        escape: long steps that leave the smaller radius' local maximum.
        polish: short steps from the incumbent.
        downward: from the solution at the next larger radius.
        shrink, between: for budgets between two radii, from the larger one's solution and from the incumbent.
        restart: many small steps from zero on the whole history, where the gain stalled.
        finish: a last polish on the whole history.
        swap, settle: constrained PGD's long steps, which can swap the changed points, and then its short ones.
        offer_every, averaging: how often constrained PGD offers a discrete iterate, and its gradient's averaging.
        scan_sizes: the shares of the radius at which single values are tried, under a limit on the points.
    """

    steps: Count = 64
    thorough: Flag = True
    first_radius: Positive = 0.1
    below_least_budget: Positive = 3
    least_growth: Positive = 1.4
    most_growth: Positive = 2.6
    clean_samples: Count = 16
    linear: float = 0.97
    nonlinear: float = 0.8
    ramp_lengths: tuple[int, ...] = (2, 4, 8, 16)
    escape_steps: tuple[float, float, float] = (1, 0.15, 0.2)
    new_peak: Positive = 1.05
    stalled: NonNegative = 0.03
    converged: Positive = 0.985
    overshoot: Positive = 1.05
    on_surface: Positive = 0.98
    least_step: Positive = 0.03
    decay: Positive = 0.2
    truncated_energy: Positive = 0.99
    truncation_loss: NonNegative = 0.02
    least_truncated: Count = 64
    most_kept: NonNegative = 0.75
    refine: Stage = Stage("nudge", 1 / 8, 0.4, 0.1, 0.3)
    ramp: Stage = Stage("trial", 1 / 32, 0.3, 0.2, 0.4)
    escape: Stage = Stage("leap", 1 / 4, 1.5, 0.02, 0.5, extra=0.75)
    polish: Stage = Stage("polish", 1 / 4, 0.2, 0.02, 0.7, damping=1)
    downward: Stage = Stage("back", 1 / 4, 0.3, 0.02, 0.5, damping=1)
    shrink: Stage = Stage("shrink", 1 / 8, 0.3, 0.1, 0.3)
    between: Stage = Stage("fill", 1 / 6, 0.2, 0.02, 0.7, damping=1, extra=3)
    restart: Stage = Stage("restart", 3 / 2, 0.3, 0.03, 0.9, damping=1e-6)
    finish: Stage = Stage("finish", 1 / 3, 0.2, 0.02, 0.7, damping=1)
    swap: Stage = Stage("swap", 1 / 2, 1.0, 0.02, 0.3, extra=0.5)
    settle: Stage = Stage("settle", 1 / 2, 0.2, 0.01, 0.5)
    offer_every: Count = 6
    averaging: Positive = 0.5
    scan_sizes: tuple[float, ...] = (1, 0.3)

    def lighter(self) -> "SearchSettings":
        """Half the steps and fewer starts, for a model that reads changes rather than levels."""
        return replace(
            self,
            steps=max(self.steps // 2, 1),
            thorough=False,
            ramp=replace(self.ramp, share=0),
            shrink=replace(self.shrink, share=0),
            restart=replace(self.restart, first=0.2, momentum=0.8),
        )
