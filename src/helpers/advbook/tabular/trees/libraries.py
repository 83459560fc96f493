"""The trees of scikit-learn, XGBoost and LightGBM as one table of nodes, read by treelite."""

import copy
import json
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from advbook.core.errors import InputError
from advbook.tabular.victims.decisions import LIBRARIES

# The names of their classes, without "Classifier" or "Regressor".
SINGLE_TREES = ("DecisionTree", "ExtraTree")
FORESTS = (*SINGLE_TREES, "RandomForest", "ExtraTrees")
HISTOGRAMS, LIGHTGBM, XGBOOST = "HistGradientBoosting", "LGBM", ("XGB", "XGBRF")
ENSEMBLES = (*FORESTS, "GradientBoosting", HISTOGRAMS, LIGHTGBM, *XGBOOST)
LIGHTGBM_ZERO = float(np.float32(1e-35))  # it reads any number up to this size as 0
_CATEGORICAL, _LESS = 2, 2  # treelite's codes of a kind of node, and of a comparison
_FIELDS = ("node_type", "cleft", "cright", "split_index", "default_left", "threshold", "cmp", "leaf_value")
_CALLS = {"predict", "predict_proba", "decision_function", "transform"}


class NotTreesError(InputError):
    """The classifier is not a tree ensemble that can be read."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "A proof for a model that takes DataFrames needs trees of scikit-learn, XGBoost or LightGBM, alone or "
            f"after scaling, imputing and encoding, and this one {cause}."
        )


def kind_of(model: Any) -> str:
    """The name of a library's own class. A subclass, or an object with a replaced method, may do anything."""
    kind, replaced = type(model), _CALLS & getattr(model, "__dict__", {}).keys()
    own = kind.__module__.partition(".")[0] in LIBRARIES and not replaced
    return kind.__name__ if own else f"{kind.__name__} with code of its own"


def family_of(model: Any) -> str:
    """Its kind, which a classifier shares with the regressor of the same trees."""
    return kind_of(model).removesuffix("Classifier").removesuffix("Regressor")


def _imported(model: Any) -> Any:
    """The treelite model of the trees that `predict` uses."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor  # slow to import

    try:
        import treelite
    except ImportError as error:
        raise NotTreesError("cannot be read without the trees extra: pip install 'advbook[trees]'") from error
    kind = family_of(model)
    if kind in SINGLE_TREES:
        forest = RandomForestClassifier(1) if hasattr(model, "classes_") else RandomForestRegressor(1)
        vars(forest).update({k: v for k, v in vars(model).items() if k.endswith("_")}, estimators_=[model])
        model = forest
    if kind == HISTOGRAMS:  # treelite takes no text for a category, so `Nodes.inputs` does the encoding
        model = copy.copy(model)
        model._preprocessor = None
    if getattr(model, "booster", None) == "gblinear":
        raise NotTreesError("has booster='gblinear'")
    if kind == LIGHTGBM:  # treelite leaves these options out
        saved, given = model.booster_.model_to_string(num_iteration=1), model.get_params()
        for option in ("linear_tree", "zero_as_missing", "pred_early_stop"):
            if f"[{option}: 1]" in saved or str(given.get(option)).lower() in ("true", "1", "+"):
                raise NotTreesError(f"has {option}=True")
    try:
        if kind in XGBOOST:
            return treelite.frontend.from_xgboost_json(_xgboost_json(model.get_booster()))
        if kind == LIGHTGBM:
            return treelite.frontend.from_lightgbm(model.booster_)
        return treelite.sklearn.import_model(model)
    except (treelite.TreeliteError, NotImplementedError) as error:
        raise NotTreesError(f"cannot be read by treelite: {str(error).splitlines()[0][:200]}") from error


def _xgboost_json(booster: Any) -> str:
    """The trees up to an early stop. Treelite takes no list of categories, and the trees need only their codes."""
    booster = booster[: booster.best_iteration + 1] if hasattr(booster, "best_iteration") else booster
    document = json.loads(booster.save_raw("json").decode(errors="replace"))
    trees = document["learner"]["gradient_booster"]
    trees.get("gbtree", trees)["model"].pop("cats", None)
    return json.dumps(document)


class Nodes:
    """All trees' nodes, in the units of the *inputs*: the columns that the last step of a pipeline gets.

    A class's score is its `base` plus its `values` at the leaves reached. A forest's scores are
    probabilities, and a booster's are logits. A regressor's are 0, and its prediction or the logarithm of that.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.kind, imported = model, family_of(model), _imported(model)
        header = imported.get_header_accessor().get_field
        trees = [imported.get_tree_accessor(k).get_field for k in range(imported.num_tree)]
        parts = [[tree(name) for tree in trees] for name in _FIELDS]
        kinds, left, right, self.input, default_left, threshold, sign, leaves = map(np.concatenate, parts)
        sizes = np.array([len(part) for part in parts[0]])
        self.roots, self.splits = sizes.cumsum() - sizes, np.flatnonzero(left >= 0)
        self.children = np.stack([left, right], 1) + self.roots.repeat(sizes)[:, None]
        self.missing_right = default_left == 0
        below = np.nextafter(threshold, threshold.dtype.type(-np.inf))
        self.threshold = np.where(sign == _LESS, below, threshold).astype(
            float
        )  # an input up to it goes left
        self.categories: dict[int, tuple[np.ndarray, bool]] = {}  # the codes listed, and if they go right
        for root, tree, types in zip(self.roots, trees, parts[0], strict=True):
            if len(found := np.flatnonzero(types == _CATEGORICAL)):
                codes, begin, end, go_right = (
                    tree(f"category_list{name}") for name in ("", "_begin", "_end", "_right_child")
                )
                self.categories |= {
                    root + k: (codes[begin[k] : end[k]].copy(), go_right[k] > 0) for k in found
                }
        self.categorical = kinds == _CATEGORICAL

        classes, ends = len(getattr(model, "classes_", range(2))), np.flatnonzero(left < 0)
        outputs, owners = int(header("num_class")[0]), header("class_id").repeat(sizes)[ends]
        if (owners >= 0).all():
            values = leaves[ends].astype(float)[:, None]
            owners = owners[:, None] + classes - outputs  # one output is the second class's score
        else:
            vectors = (
                tree("leaf_vector")[
                    tree("leaf_vector_begin")[lefts < 0, None].astype(int) + np.arange(outputs)
                ]
                for tree, lefts in zip(trees, parts[1], strict=True)
            )
            values, owners = np.concatenate(list(vectors), dtype=float), np.arange(outputs)
        self.base = np.append(np.zeros(classes - outputs), header("base_scores")[:outputs])
        if header("average_tree_output")[0]:
            values /= len(trees) / (outputs if values.shape[1] == 1 else 1)
        logits, link = hasattr(model, "classes_") and self.kind not in FORESTS, header("postprocessor")
        self.logarithmic = link == "exponential"
        if link not in (
            ("sigmoid", "softmax", "max_index")
            if logits
            else ("identity", "identity_multiclass", "exponential")
        ):
            raise NotTreesError(f"has the objective {getattr(self.model, 'objective', None)!r}")
        slope = 2 if getattr(self.model, "loss", None) == "exponential" else float(header("sigmoid_alpha")[0])
        rows, owners = (np.broadcast_to(x, values.shape).ravel() for x in (ends[:, None], owners))
        self.values = sparse.csr_array((slope * values.ravel(), (rows, owners)), (len(left), classes))
        self.base *= slope
        self.precision = float(np.finfo(np.float32 if self.kind in XGBOOST else float).eps)
        # Besides NaN, the inputs that count as missing.
        self.markers = [float(np.float32(self.model.missing))] if self.kind in XGBOOST else []

    def inputs(self, table: Any) -> np.ndarray:
        """The numbers that the trees compare, for a table that the model is given."""
        if self.kind == HISTOGRAMS:
            return self.model._preprocess_X(table, reset=False)
        # To XGBoost, what a sparse matrix leaves out is missing, and a number that only rounds to 0 is not.
        if gaps := sparse.issparse(table) and self.kind in XGBOOST and self.model.missing != 0:
            self.markers = [self.markers[0], 0.0]
        table = table.toarray() if sparse.issparse(table) else table
        if isinstance(table, pd.DataFrame):
            coded = table.select_dtypes("category") if self.kind in (LIGHTGBM, *XGBOOST) else {}
            codes = {name: column.cat.codes.where(column.notna()) for name, column in coded.items()}
            table = table.assign(**codes).to_numpy(float, na_value=np.nan)
        table = np.asarray(table, float)
        if self.kind == LIGHTGBM:
            return np.where(np.abs(table) <= LIGHTGBM_ZERO, 0, table)
        with np.errstate(over="ignore"):
            narrow = table.astype(np.float32)
        return np.where(gaps & (narrow == 0), table, narrow)

    def go_right(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each of `nodes` sends the corresponding value of its input to the right."""
        right, listing = values > self.threshold[nodes], self.categorical[nodes]
        for node, places in pd.Series(nodes[listing]).groupby(nodes[listing]).indices.items():
            places, (codes, side) = np.flatnonzero(listing)[places], self.categories[node]
            right[places] = np.isin(np.floor(values[places]), codes) == side
        return np.where(np.isnan(values) | np.isin(values, self.markers), self.missing_right[nodes], right)
