"""What the training loop asks of a network, and the plain multilayer perceptron."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from advbook.tabular.schema.schema import Schema

Loss = Callable[[Tensor, Tensor], Tensor]


def perceptron(sizes: Sequence[int], activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers of these sizes, from input to output, with `activation` between them."""
    layers = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


class Network(nn.Module):
    """Maps encoded rows, min-max scaled to `[0, 1]`, to logits."""

    learning_rate: ClassVar[float] = 5e-3

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__()

    def pretrain(self, batches: Iterator[Tensor]) -> None:
        """Learn from unlabelled batches, before the supervised stage."""

    def loss(self, x: Tensor, labels: Tensor, supervised: Loss) -> Tensor:
        """The training loss, with the network's own regularisers."""
        return supervised(self(x), labels)

    def update(self, step: Callable[[], object]) -> None:
        """Take the optimiser's `step`."""
        step()


class MLP(Network):
    """Two hidden layers of 128 and 64 rectified units."""

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        self.layers = perceptron([schema.width, 128, 64, classes])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
