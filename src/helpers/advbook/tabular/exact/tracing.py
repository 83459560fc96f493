"""The operations that a classifier runs on one row, if each is affine or a ReLU."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from advbook.core.errors import InputError

aten = torch.ops.aten

# The operations that only make, copy or rearrange numbers.
MOVES = {"zeros_like", "ones_like", "empty_like", "new_zeros", "new_ones", "clone", "alias", "detach", "cat"}
MOVES |= {"stack", "view", "_unsafe_view", "expand", "squeeze", "unsqueeze", "t", "transpose", "permute"}
MOVES |= {"getitem", "select", "slice", "index", "unbind", "split", "split_with_sizes", "select_scatter"}
MOVES |= {"slice_scatter"}
CASTS = {"copy", "_to_copy"}
SUMS = {"add", "sum", "mean"}
PRODUCTS = {"mul", "mm", "mv", "bmm", "addmm"}  # affine while only one factor depends on the row
SOFTMAX = {"_softmax", "_log_softmax"}  # at the very end, they keep the order of the classes
# These hand out a tensor's memory. While tracing they need not fail, and what they give would become a constant.
EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "storage", "untyped_storage", "apply_"}
# Written as sums of multiples, so that every sign is a constant's.
_SUBTRACTIONS: dict[Any, Any] = {
    aten.neg.default: lambda x: x * -1,
    aten.sub.Tensor: lambda a, b, alpha=1: a + b * -alpha,
    aten.rsub.Scalar: lambda a, b, alpha=1: a * -alpha + b,
    aten.rsub.Tensor: lambda a, b, alpha=1: a * -alpha + b,
}
_BATCH_NORMS = [aten.native_batch_norm, aten._native_batch_norm_legit_no_training, aten.cudnn_batch_norm]


class NotReluError(InputError):
    """The classifier is not one that the solver can reason about."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"A proof needs a torch network of linear layers and ReLUs, and this one {cause}.")


def name_of(node: fx.Node) -> str:
    """The operation's name, without its overload."""
    return getattr(node.target, "__name__", "").split(".")[0]


class _Watch(TorchFunctionMode):
    """Notes each call that a trace cannot follow, even if the classifier catches the error."""

    def __init__(self) -> None:
        super().__init__()
        self.failed: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.data:  # a write through it would leave no trace
            self.failed += ["data ="] * (func.__name__ == "__set__")
            return args[0].detach()
        try:
            if func.__name__ in EXITS:
                raise NotImplementedError
            return func(*args, **(kwargs or {}))
        except Exception:
            self.failed.append(func.__name__)
            raise


def _record(function: Callable[[Tensor], Tensor], row: Tensor) -> fx.GraphModule:
    """Run `function` on a tensor without values, so that a branch on the row, or a conversion out of torch, fails."""
    from torch._decomp import get_decompositions  # both are slow to import
    from torch.fx.experimental.proxy_tensor import make_fx

    table: dict[Any, Any] = get_decompositions(_BATCH_NORMS) | _SUBTRACTIONS
    watch = _Watch()

    def watched(x: Tensor) -> Tensor:
        with watch:
            return function(x.clone())

    try:
        with torch.no_grad():
            trace = make_fx(torch.func.functionalize(watched), table, "fake", _allow_non_fake_inputs=True)
            module = trace(row)
    except Exception as error:
        if not watch.failed:
            raise NotReluError(f"cannot be traced: {str(error).partition(chr(10))[0][:200]}") from error
    if "__bool__" in watch.failed:
        raise NotReluError("branches on a tensor's value, as `if` or `while` does")
    if watch.failed:
        raise NotReluError(f"cannot be traced through `{watch.failed[0].strip('_')}`")
    return module


def _is_affine(node: fx.Node, variables: set[fx.Node]) -> bool:
    name, value = name_of(node), node.meta.get("val")
    if node.target is aten.view.dtype or (isinstance(value, Tensor) and not value.is_floating_point()):
        return False
    if name in PRODUCTS:
        return not all(factor in variables for factor in node.args[-2:])
    if name == "div":
        return node.args[1] not in variables and not node.kwargs.get("rounding_mode")
    return name in MOVES | CASTS | SUMS


def _is_final_softmax(node: fx.Node) -> bool:
    over_classes = name_of(node) in SOFTMAX and node.meta["val"].ndim == 2 and node.args[1] in (1, -1)
    return over_classes and all(user.op == "output" for user in node.users)


class Trace:
    """A function of one encoded row, `(1, width)`, as the operations that it runs.

    Attributes:
        source: The row.
        steps: In order, each operation that makes a tensor which depends on the row.
        relus: The steps that are ReLUs.
        result: What the function returns.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], row: Tensor) -> None:
        module = _record(function, row)
        self.source, *nodes, output = module.graph.nodes
        self.result, self.steps = output.args[0], list[fx.Node]()
        # What does not depend on the row is worked out once, in the classifier's own precision.
        constants, variables = fx.Interpreter(module), {self.source}
        for node in nodes:
            name = name_of(node).strip("_")
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                raise NotReluError(f"draws random numbers with `{name}`")
            if name_of(node).endswith("_"):
                raise NotReluError(f"changes its own state with `{name}`")
            if variables.isdisjoint(node.all_input_nodes):
                with torch.no_grad():
                    constants.env[node] = constants.run_node(node)
            elif name == "relu" or _is_affine(node, variables) or _is_final_softmax(node):
                variables.add(node)
                self.steps += [node] * isinstance(node.meta["val"], Tensor)
            else:
                raise NotReluError(f"applies `{name}` to values that depend on the row")
        if self.result not in variables:
            raise NotReluError("returns no tensor that depends on the row")
        self.relus = [node for node in self.steps if name_of(node) == "relu"]
        self._constants = {node: _widened(value) for node, value in constants.env.items()}

    def apply(self, node: fx.Node, values: dict[fx.Node, Tensor], unsigned: bool = False) -> Any:
        """One step in float64, on the `values` of earlier ones. A softmax is left out.

        With `unsigned`, each constant counts by its size, so that no term cancels another.
        """
        name = name_of(node)
        arithmetic = name in PRODUCTS or name in ("add", "div")

        def argument(given: Any) -> Any:
            if not isinstance(given, fx.Node):
                return abs(given) if unsigned and arithmetic and isinstance(given, int | float) else given
            if given in values:
                return values[given]
            if given not in self._constants:  # a list of tensors, as from `split`
                return self.apply(given, values, unsigned)
            if not isinstance(constant := self._constants[given], Tensor):
                return argument(constant)
            signed = constant.is_floating_point() or (arithmetic and constant.dtype != torch.bool)
            return constant.abs() if unsigned and signed else constant

        options = {key: value for key, value in node.kwargs.items() if key != "dtype"}
        arguments, options = cast(Any, fx.node.map_aggregate((node.args, options), argument))
        if name == "copy":
            return arguments[1].expand_as(arguments[0]).contiguous()
        return arguments[0] if name in SOFTMAX else node.target(*arguments, **options)  # type: ignore[operator]


def _widened(value: Any) -> Any:
    return value.detach().double() if isinstance(value, Tensor) and value.is_floating_point() else value
