"""From the text of a rule to its tree. The text is parsed with `ast` and never run."""

import ast
import difflib
import math
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from advbook.core.errors import InputError
from advbook.tabular.schema import expressions as tree
from advbook.tabular.schema import kinds
from advbook.tabular.schema.expressions import Condition, Value
from advbook.tabular.schema.features import Feature

MAX_LENGTH, MAX_DEPTH, MAX_NODES = 10_000, 40, 5_000  # of one rule
MAX_ALL_TEXT, MAX_ALL_NODES = 200_000, 50_000

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: tree.divide,
    ast.Pow: operator.pow,
}
FUNCTIONS = {"abs": torch.abs, "exp": torch.exp, "log": torch.log, "sqrt": torch.sqrt}
EXTREMES = {"min": torch.minimum, "max": torch.maximum}
SIGNS: dict[type, str] = {ast.Eq: "==", ast.Lt: "<", ast.Gt: "<", ast.LtE: "<=", ast.GtE: "<="}
OPPOSITES: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.In: ast.NotIn}
OPPOSITES |= {opposite: sign for sign, opposite in OPPOSITES.items()}


@dataclass(frozen=True)
class Rule:
    """A constraint as the user wrote it, and its tree."""

    text: str
    tolerance: float
    condition: Condition


def quoted(text: str) -> str:
    """A rule for a message, cut short if it is long."""
    return f"`{text}`" if len(text) <= 300 else f"`{text[:300]}...`"


def parse(
    rules: Sequence[tuple[str, float]], features: Mapping[str, Feature], slices: Mapping[str, slice]
) -> tuple[Rule, ...]:
    """Parse each text with its tolerance. `slices` has each feature's encoded columns."""
    if sum(len(text) for text, _ in rules) > MAX_ALL_TEXT:
        raise InputError(f"The schema's rules together are longer than {MAX_ALL_TEXT:,} characters.")
    parser = _Parser(features, slices)
    return tuple(parser.rule(text, tolerance) for text, tolerance in rules)


def _join(parts: list[Condition], every: bool) -> Condition:
    return parts[0] if len(parts) == 1 else (tree.AllOf if every else tree.AnyOf)(tuple(parts))


def _folded(node: Value) -> Value:
    """Constant folding: evaluate a value that depends on no feature."""
    if tree.columns_read(node):
        return node
    number = float(node.value([torch.zeros((), dtype=torch.float64, device="cpu")]))
    if not math.isfinite(number):
        raise ValueError("a number in it is too large or undefined")
    return tree.Number(number)


class _Parser:
    def __init__(self, features: Mapping[str, Feature], slices: Mapping[str, slice]) -> None:
        self.features, self.slices = features, slices
        self.owners = [feature for feature in features.values() for _ in range(feature.width)]
        self.depth = self.nodes = self.earlier_nodes = 0

    def rule(self, text: str, tolerance: float) -> Rule:
        text = " ".join(line.strip() for line in text.strip().splitlines())
        self.earlier_nodes, self.nodes = self.earlier_nodes + self.nodes, 0
        try:
            if len(text) > MAX_LENGTH:
                raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
            with warnings.catch_warnings(action="ignore"):  # Python's advice on its own syntax
                body = ast.parse(text, mode="eval").body
            if tree.columns_read(condition := self.condition(body, True, tolerance)):
                return Rule(text, tolerance, condition)
            fault = "it names no feature"
        except SyntaxError as error:
            fault = f"it is no expression ({error.msg.split(';')[0]})"
        except (RecursionError, MemoryError):
            fault = "it is nested too deeply"
        except OverflowError:
            fault = "a number in it is too large"
        except ValueError as error:
            fault = str(error)
        raise InputError(f"Cannot use the rule {quoted(text)}: {fault}.")

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self.depth, self.nodes = self.depth + 1, self.nodes + 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if self.nodes > MAX_NODES:
            raise ValueError(f"it has more than {MAX_NODES:,} terms")
        if self.earlier_nodes + self.nodes > MAX_ALL_NODES:
            raise ValueError(f"with it the rules have more than {MAX_ALL_NODES:,} terms")
        yield
        self.depth -= 1

    def condition(self, node: ast.expr, wanted: bool, tolerance: float) -> Condition:
        """The tree that holds where `node` is `wanted`. A tolerance loosens no premise or test."""
        with self._counted():
            match node:
                case ast.UnaryOp(ast.Not(), operand):
                    return self.condition(operand, not wanted, tolerance)
                case ast.BoolOp(joint, operands):
                    parts = [self.condition(operand, wanted, tolerance) for operand in operands]
                    return _join(parts, every=isinstance(joint, ast.And) == wanted)
                case ast.Call(ast.Name("implies"), [premise, conclusion], []):
                    escape = self.condition(premise, not wanted, 0.0)
                    return _join([escape, self.condition(conclusion, wanted, tolerance)], every=not wanted)
                case ast.Compare(first, signs, others) if all(type(sign) in OPPOSITES for sign in signs):
                    meant = [type(sign) if wanted else OPPOSITES[type(sign)] for sign in signs]
                    links = zip([first, *others], meant, others, strict=False)
                    return _join([self._comparison(*link, tolerance) for link in links], every=wanted)
        text = quoted(ast.unparse(node))
        raise ValueError(f"{text} is not a comparison, or one joined by and, or, implies")

    def _comparison(self, left: ast.expr, sign: type, right: ast.expr, tolerance: float) -> Condition:
        if sign in (ast.In, ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                raise ValueError("`in` needs a list of values, such as [36, 60]")
            each = ast.Eq if sign is ast.In else ast.NotEq
            parts = [self._comparison(left, each, item, tolerance) for item in right.elts]
            return _join(parts, every=sign is ast.NotIn)
        for side, other in ((left, right), (right, left)):
            name = self._name(side)
            if name and self.features[name].values and sign in (ast.Eq, ast.NotEq):
                return self._compared(self._one_hot(name, other), "==", tree.Number(float(sign is ast.Eq)))
        a, b = self.value(left), self.value(right)
        if sign is ast.NotEq:
            return tree.AnyOf((self._compared(a, "<", b), self._compared(b, "<", a)))
        if sign in (ast.Gt, ast.GtE):
            a, b = b, a
        return self._compared(a, SIGNS[sign], b, tolerance)

    def _compared(self, left: Value, sign: str, right: Value, tolerance: float = 0.0) -> Condition:
        whole = kinds.is_whole(left, self.owners) and kinds.is_whole(right, self.owners)
        return tree.Comparison(left, sign, right, tolerance, whole, kinds.unit(left, right, self.owners))

    def _one_hot(self, name: str, node: ast.expr) -> Value:
        values = self.features[name].values
        with self._counted():
            if isinstance(node, ast.Constant | ast.UnaryOp) and (value := ast.literal_eval(node)) in values:
                position = self.slices[name].start + values.index(value)
                return tree.Column(position, self.features[name].nullable)
        listed = ", ".join(map(repr, values[:20]))
        raise ValueError(f"{quoted(ast.unparse(node))} is not one of the values of {name} ({listed})")

    def _name(self, node: ast.expr) -> str | None:
        """The feature that `node` names, bare or as `feature("any text")`."""
        match node:
            case ast.Name(name) | ast.Call(ast.Name("feature"), [ast.Constant(str(name))], []):
                if name in self.features:
                    return name
                close = difflib.get_close_matches(name[:100], self.features, n=1)
                hint = f" (is it {close[0]!r}?)" if close else ""
                raise ValueError(f"there is no feature {name[:100]!r}{hint}")
        return None

    def value(self, node: ast.expr) -> Value:
        with self._counted():
            return _folded(self._value(node))

    def _value(self, node: ast.expr) -> Value:
        if name := self._name(node):
            if self.features[name].values:
                raise ValueError(f"{name} is a category: compare it with its values, by ==, != or in")
            return tree.Column(self.slices[name].start, self.features[name].nullable)
        match node:
            case ast.Constant(int(number) | float(number)):
                return tree.Number(float(number))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return tree.Function(torch.neg, self.value(operand))
            case ast.BinOp(op=sign) if type(sign) in OPERATORS:
                rest = []
                while isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
                    rest.append((OPERATORS[type(node.op)], self.value(node.right)))
                    node = node.left
                first = self.value(node)
                while len(rest) > 1 and all(isinstance(x, tree.Number) for x in (first, rest[-1][1])):
                    first = _folded(tree.Chain(first, (rest.pop(),)))
                return tree.Chain(first, tuple(reversed(rest)))
            case ast.IfExp(test, then, otherwise):
                return tree.Choice(self.condition(test, True, 0.0), self.value(then), self.value(otherwise))
            case ast.Call(ast.Name(function), [argument], []) if function in FUNCTIONS:
                return tree.Function(FUNCTIONS[function], self.value(argument))
            case ast.Call(ast.Name(function), [head, *others], []) if function in EXTREMES and others:
                first, extreme = self.value(head), EXTREMES[function]
                return tree.Chain(first, tuple((extreme, self.value(other)) for other in others))
        raise ValueError(
            f"{quoted(ast.unparse(node))} is not a number, a feature, + - * / **, `a if test else b`, "
            f"or a call of {', '.join(FUNCTIONS | EXTREMES)}"
        )
