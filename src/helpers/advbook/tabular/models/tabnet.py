"""TabNet (Arik and Pfister, 2021)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from advbook.tabular.models.base import Loss, Network
from advbook.tabular.schema.schema import Schema

WIDTH, STEPS, RELAXATION, SPARSITY, GHOST_BATCH = 8, 3, 1.3, 1e-3, 256


def sparsemax(x: Tensor) -> Tensor:
    """The nearest point of the simplex to each row of `x` (Martins and Astudillo, 2016)."""
    with torch.no_grad():
        # Newton's method on the threshold ends exactly, in a few passes, and costs less than a sort.
        threshold = x.amax(-1, keepdim=True) - 1
        count = torch.zeros_like(threshold)
        for _ in range(x.shape[-1]):
            excess = (x - threshold).clamp_min_(0)
            support = excess.sign()
            last, count = count, support.sum(-1, keepdim=True).clamp_min_(1)
            if torch.equal(count, last):
                break
            threshold = threshold + ((excess.sum(-1, keepdim=True) - 1) / count).clamp_min_(0)
    return (x - ((x * support).sum(-1, keepdim=True) - 1) / count).relu() * support


class GhostBatchNorm(nn.BatchNorm1d):
    """Batch normalisation over small parts of a training batch."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) < 2 * GHOST_BATCH:
            return super().forward(input)
        parts = input.tensor_split(len(input) // GHOST_BATCH)
        return torch.cat([nn.BatchNorm1d.forward(self, part) for part in parts])


class FeatureTransformer(nn.Module):
    """Four gated blocks. The linear maps of the first two are shared by all steps."""

    def __init__(self) -> None:
        super().__init__()
        self.own = nn.ModuleList(nn.Linear(2 * WIDTH, 4 * WIDTH, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(GhostBatchNorm(4 * WIDTH) for _ in range(4))

    def forward(self, x: Tensor, shared: nn.ModuleList) -> Tensor:
        for depth, (linear, norm) in enumerate(zip([*shared, *self.own], self.norms, strict=True)):
            gated = functional.glu(norm(linear(x)))
            x = (x + gated) * math.sqrt(0.5) if depth else gated
        return x


class TabNet(Network):
    """Each of three steps picks a few inputs by sparse attention, and adds to the decision."""

    learning_rate = 2e-2

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        self.norm = nn.BatchNorm1d(schema.width)
        self.shared = nn.ModuleList(nn.Linear(n, 4 * WIDTH, bias=False) for n in (schema.width, 2 * WIDTH))
        self.transformers = nn.ModuleList(FeatureTransformer() for _ in range(STEPS + 1))
        self.attention = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, schema.width, bias=False), GhostBatchNorm(schema.width))
            for _ in range(STEPS)
        )
        self.head = nn.Linear(WIDTH, classes)

    def decide(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each step's mask over the inputs."""
        x = self.norm(x)
        first, *later = self.transformers
        state, prior, decision = first(x, self.shared), torch.ones_like(x), x.new_zeros(())
        masks = []
        for attention, transformer in zip(self.attention, later, strict=True):
            masks.append(sparsemax(prior * attention(state[:, WIDTH:])))
            prior = prior * (RELAXATION - masks[-1])
            state = transformer(masks[-1] * x, self.shared)
            decision = decision + state[:, :WIDTH].relu()
        return self.head(decision), masks

    def forward(self, x: Tensor) -> Tensor:
        return self.decide(x)[0]

    def loss(self, x: Tensor, labels: Tensor, supervised: Loss) -> Tensor:
        logits, steps = self.decide(x)
        masks = torch.stack(steps)
        return supervised(logits, labels) - SPARSITY * (masks * (masks + 1e-10).log()).sum(-1).mean()
