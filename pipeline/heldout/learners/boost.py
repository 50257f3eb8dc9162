"""Gradient-boosted trees, trained with LightGBM. Its defaults suit large tables, so several are overridden."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..core.settings import Settings
from ..runtime.errors import format_count
from ..runtime.models.trees import Tree, TreeEnsemble, clip_to_float32
from ..runtime.options import ConfigSection, Count
from ..runtime.records import Array, Schema
from ..runtime.tasks import CLASSIFICATION, Task
from .learner import Cost
from .tabular import TabularLearner

REGRESSION_ROUNDS, CLASSIFICATION_ROUNDS = 600, 120  # defaults; steps in log odds have a larger effect
FIXED_PARAMS = {
    "lambda_l2": 3,  # shrinks the values of leaves with few rows
    "bagging_freq": 1,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class BoostConfig(ConfigSection):
    key = "boost"

    trees: Annotated[int, Field(ge=1, le=100_000)] | None
    rate: Annotated[float, Field(gt=0, le=1)]
    leaves: Annotated[int, Field(ge=2, le=1024)]
    leaf_rows: Count
    inputs: Annotated[float, Field(gt=0, le=1)]
    rows: Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class BoostingLearner(TabularLearner):
    config_class = BoostConfig

    options: BoostConfig

    @classmethod
    def from_settings(cls, settings: Settings) -> "BoostingLearner":
        return cls(settings.seed, settings.get_section(BoostConfig))

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("lightgbm",)

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        return {"train.method": "boost"} | self.options.to_dotted_dict() | {"boost.trees": self.get_round_count(task)}

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        tree_count, leaf_count = self.get_round_count(schema.task) * schema.output_count, self.options.leaves
        seconds = (
            3e-5
            + schema.encoded_width * (row_count * 2e-9 + leaf_count * min(row_count, 255) * 2e-9)
            + row_count * 2e-8
        )
        return Cost(tree_count * seconds, tree_count * leaf_count * (16 + 4 * schema.output_count))

    def fit_predictor(self, x: Array, y: Array, task: Task, seed: int) -> TreeEnsemble:
        options, one_hot = self.options, np.eye(y.shape[1])
        params = FIXED_PARAMS | {
            "learning_rate": options.rate,
            "num_leaves": options.leaves,
            "min_data_in_leaf": options.leaf_rows,
            "feature_fraction_bynode": options.inputs,
            "bagging_fraction": options.rows,
            "seed": seed % 2**31,
        }
        if task == CLASSIFICATION:
            boosted = _train_trees(
                params | {"objective": "multiclass", "num_class": y.shape[1]},
                x,
                y.argmax(1),
                self.get_round_count(task),
            )
            tree_outputs = [(tree, index % y.shape[1]) for index, tree in enumerate(boosted)]
        else:
            per_target = (_train_trees(params, x, target, self.get_round_count(task)) for target in y.T)
            tree_outputs = [(tree, output) for output, boosted in enumerate(per_target) for tree in boosted]
        trees = [tree._replace(leaves=tree.leaves * one_hot[output]) for tree, output in tree_outputs]
        return TreeEnsemble.from_trees(trees, returns_logits=task == CLASSIFICATION)

    def describe_model(self, schema: Schema) -> str:
        return f"{format_count(self.get_round_count(schema.task), 'round')} of gradient-boosted trees (LightGBM)"

    def describe_method(self, schema: Schema) -> str:
        options = self.options
        return (
            f"Trees had up to {options.leaves} leaves and a learning rate of {options.rate:g}. "
            f"Each saw {options.rows:.0%} of the rows, and each split tried {options.inputs:.0%} of the inputs."
        )

    def get_round_count(self, task: Task) -> int:
        return self.options.trees or (CLASSIFICATION_ROUNDS if task == CLASSIFICATION else REGRESSION_ROUNDS)


def _train_trees(params: dict[str, Any], x: Array, label: Array, round_count: int) -> list[Tree]:
    import lightgbm

    dataset = lightgbm.Dataset(clip_to_float32(x), np.ascontiguousarray(label), params=params)
    return parse_trees(lightgbm.train(params, dataset, round_count, keep_training_booster=True).model_to_string())


def parse_trees(text: str) -> list[Tree]:
    """Parse the trees from LightGBM's text model format, which is several times faster to read than its JSON."""

    def parse_field(name: str, dtype: type) -> list[Array]:
        return [np.array(line.split(), dtype) for line in re.findall(rf"\n{name}=(.*)", text)]

    children = zip(parse_field("left_child", int), parse_field("right_child", int), strict=True)
    columns = (
        parse_field("split_feature", int),
        parse_field("threshold", float),
        children,
        parse_field("leaf_value", float),
    )
    return [
        Tree(feature, threshold, np.array(pair).T, leaves[:, None])
        for feature, threshold, pair, leaves in zip(*columns, strict=True)
    ]
