"""TabTransformer (Huang, Khetan, Cvitkovic and Karnin, 2020)."""

import torch
from torch import Tensor, nn

from advbook.tabular.models.base import Network, perceptron
from advbook.tabular.schema.schema import Schema

WIDTH, DEPTH, HEADS = 32, 2, 4


class TabTransformer(Network):
    """Categories attend to one another; the numbers are layer-normalised and join them in a perceptron.

    With no category, as in the URL data, only the normalisation and the perceptron are left.
    """

    learning_rate = 3e-3

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        self.places = schema.categories
        self.numbers = [position for position, feature in enumerate(schema.owners) if not feature.values]
        # A product with the one-hot columns is a look-up that has a gradient. The last eighth of each
        # embedding identifies its column.
        sizes = [place.stop - place.start for place in self.places]
        self.embeddings = nn.ModuleList(nn.Linear(size, WIDTH - WIDTH // 8, bias=False) for size in sizes)
        self.identifiers = nn.Parameter(torch.randn(len(self.places), WIDTH // 8))
        layers = (
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True)
            for _ in range(DEPTH if self.places else 0)
        )
        self.transformer = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(len(self.numbers))
        self.head = perceptron([WIDTH * len(self.places) + len(self.numbers), 128, 64, classes])

    def _context(self, x: Tensor) -> Tensor:
        pairs = zip(self.embeddings, self.places, strict=True)
        values = torch.stack([embed(x[:, place]) for embed, place in pairs], 1)
        return self.transformer(torch.cat([values, self.identifiers.expand(len(x), -1, -1)], -1)).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.norm(x[:, self.numbers])]
        if self.places and x.requires_grad:
            parts.append(self._context(x))
        elif self.places:
            # A search's candidates come in runs with the same categories, and a run needs one pass.
            one_hot = torch.cat([x[:, place] for place in self.places], 1)
            starts = (one_hot != one_hot.roll(1, 0)).any(1)
            starts[0] = True
            parts.append(self._context(x[starts])[starts.cumsum(0) - 1])
        return self.head(torch.cat(parts, 1))
