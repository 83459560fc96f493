"""Value imputation and mask estimation (Yoon, Zhang, Jordon and van der Schaar, 2020)."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from advbook.tabular.models.base import Loss, Network, perceptron
from advbook.tabular.schema.schema import Schema

MASKING, K, ALPHA, BETA = 0.3, 3, 2.0, 1.0


class VIME(Network):
    """A frozen encoder, learnt without labels, and a predictor that is consistent under corruption."""

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        self.schema = schema
        self.encoder = nn.Sequential(nn.Linear(schema.width, 128), nn.ReLU())
        self.estimators = nn.Linear(128, 2 * schema.width)  # of the mask, and of the features
        self.predictor = perceptron([128, 100, 100, classes])

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor(self.encoder(x))

    def corrupt(self, x: Tensor) -> Tensor:
        """Replace each feature, with probability `MASKING`, by its value in a random row of the batch."""
        shape, owner = (len(x), len(self.schema.features)), self.schema.layout(x.device).owner
        donors = torch.randint(len(x), shape, device=x.device)[:, owner]
        return torch.where((torch.rand(shape, device=x.device) < MASKING)[:, owner], x.gather(0, donors), x)

    def pretext_loss(self, x: Tensor) -> Tensor:
        """How badly the estimators tell which values were replaced, and what they were."""
        corrupted = self.corrupt(x)
        mask, values = self.estimators(self.encoder(corrupted)).chunk(2, 1)
        mask_loss = functional.binary_cross_entropy_with_logits(mask, (corrupted != x).to(x.dtype))
        return mask_loss + ALPHA * functional.mse_loss(values.sigmoid(), x)

    def pretrain(self, batches: Iterator[Tensor]) -> None:
        pretrained = nn.ModuleList([self.encoder, self.estimators])
        optimiser = torch.optim.Adam(pretrained.parameters(), 3e-3, fused=True)
        for x in batches:
            optimiser.zero_grad()
            self.pretext_loss(x).backward()
            optimiser.step()
        pretrained.requires_grad_(False)

    def loss(self, x: Tensor, labels: Tensor, supervised: Loss) -> Tensor:
        corrupted = self(self.corrupt(x.repeat(K, 1))).unflatten(0, (K, -1)).softmax(-1)
        return supervised(self(x), labels) + BETA * (corrupted - corrupted.mean(0)).square().mean()
