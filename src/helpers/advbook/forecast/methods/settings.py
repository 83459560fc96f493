"""The constants of the default search."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, InstanceOf

from advbook.core.checks import Count, Finite, Flag, Fraction, NonNegative, Positive, Settings
from advbook.core.descent import Schedule


@dataclass(frozen=True)
class Stage(Settings):
    """One kind of PGD run. It takes `share` of the search's steps, and `extra` more, rounded down.

    Its steps fall from `first` to `last`, as shares of the radius. With `damping` they are preconditioned as in
    RMSprop, with that share of the mean squared gradient added. `label` names its random numbers.
    """

    label: str
    share: NonNegative
    first: Positive
    last: Positive
    momentum: Fraction
    damping: Positive | None = None
    extra: NonNegative = 0

    def schedule(self, steps: int) -> Schedule:
        return Schedule(int(self.share * steps + self.extra + 1e-9), self.first, self.last, self.momentum)


@dataclass(frozen=True)
class SearchSettings(Settings):
    """The constants of `Projected`, which were chosen on validation windows. Cosines are with the clean gradient."""

    #: The effort at one radius. Each stage takes a share of it.
    steps: Count = 64
    #: Try ramps wherever the gain is not linear, and restart at the largest radius.
    thorough: Flag = True
    #: The radii start at this or below, under a relative or a scaled norm. Further out there may be only saturation.
    first_radius: Positive = 0.1
    #: They also start this many times below the least budget.
    below_least_budget: Positive = 3
    #: The least and the largest ratio of one radius to the last.
    growth: tuple[Annotated[Finite, Field(gt=1)], Annotated[Finite, Field(ge=2)]] = (1.4, 2.6)
    #: How many times the usual samples the clean gradient gets.
    clean_samples: Count = 16
    #: Above this cosine, one step solves a radius.
    linear: Finite = 0.97
    #: Below this one, the radius gets every stage.
    nonlinear: Finite = 0.8
    #: How many of the last values each ramp initialisation covers.
    ramp_lengths: Annotated[tuple[Count, ...], Field(min_length=1)] = (2, 4, 8, 16)
    #: Scales the steps of `escape` from the warm start, from zero and from a ramp.
    escape_steps: tuple[Positive, Positive, Positive] = (1, 0.15, 0.2)
    #: A ramp that gains this many times what the other starts did has found another local maximum.
    new_peak: Positive = 1.05
    #: A gain that grows by less than this share of the radius' growth has stalled.
    stalled: NonNegative = 0.03
    #: A run stops once it has this share of the most that its gradient promises in the ball.
    converged: Positive = 0.985
    #: It also stops once it has this many times the gain that meets the target.
    overshoot: Positive = 1.05
    #: Beyond this share of the radius, the gradient is projected onto the sphere's tangent.
    on_surface: Positive = 0.98
    #: The least scale of a preconditioned stage's steps, as a share of the radius.
    least_step: Fraction = 0.03
    #: RMSprop's rate.
    decay: Fraction = 0.2
    #: A truncated context keeps this share of the squared gradient, on random returns.
    truncated_energy: Fraction = 0.99
    #: A window whose gradient loses this share to truncation is finished on its whole history.
    truncation_loss: NonNegative = 0.02
    #: The least context that is truncated, and the largest share of it that is then kept.
    truncation: tuple[Count, Fraction] = (64, 0.75)
    #: For a radius between the two cosines, a few steps from the linearised solution.
    refine: InstanceOf[Stage] = Stage("nudge", 1 / 8, 0.4, 0.1, 0.3)
    #: A trial of each ramp initialisation.
    ramp: InstanceOf[Stage] = Stage("trial", 1 / 32, 0.3, 0.2, 0.4)
    #: Long steps that leave the smaller radius' local maximum.
    escape: InstanceOf[Stage] = Stage("leap", 1 / 4, 1.5, 0.02, 0.5, extra=0.75)
    #: Short steps from the incumbent.
    polish: InstanceOf[Stage] = Stage("polish", 1 / 4, 0.2, 0.02, 0.7, damping=1)
    #: From the solution at the next larger radius.
    downward: InstanceOf[Stage] = Stage("back", 1 / 4, 0.3, 0.02, 0.5, damping=1)
    #: For a budget between two radii, from the larger one's solution.
    shrink: InstanceOf[Stage] = Stage("shrink", 1 / 8, 0.3, 0.1, 0.3)
    #: For the same, from the incumbent.
    between: InstanceOf[Stage] = Stage("fill", 1 / 6, 0.2, 0.02, 0.7, damping=1, extra=3)
    #: Many small steps from zero on the whole history, where the gain stalled.
    restart: InstanceOf[Stage] = Stage("restart", 3 / 2, 0.3, 0.03, 0.9, damping=1e-6)
    #: A last polish on the whole history.
    finish: InstanceOf[Stage] = Stage("finish", 1 / 3, 0.2, 0.02, 0.7, damping=1)
    #: Constrained PGD's long steps, which can swap the changed points.
    swap: InstanceOf[Stage] = Stage("swap", 1 / 2, 1.0, 0.02, 0.3, extra=0.5)
    #: Its short ones.
    settle: InstanceOf[Stage] = Stage("settle", 1 / 2, 0.2, 0.01, 0.5)
    #: After how many steps it offers an iterate that has points or ticks.
    offer_every: Count = 6
    #: The weight of its newest gradient in their running mean.
    averaging: Fraction = 0.5
    #: The shares of the radius at which single values are tried, under a limit on the points.
    scan_sizes: tuple[Positive, ...] = (1, 0.3)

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

    def for_smooth(self) -> "SearchSettings":
        """Fewer radii and starts, for a smooth model whose every gradient is costly."""
        steps, growth = max(3 * self.steps // 4, 1), (self.growth[0], 3.5)
        return replace(self.lighter(), steps=steps, below_least_budget=1, growth=growth, linear=0.99)
