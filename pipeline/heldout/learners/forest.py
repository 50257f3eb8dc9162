"""A random forest, trained with scikit-learn."""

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

DEFAULT_INPUT_FRACTION = 0.5  # per split, for regression; classification uses sqrt(input count)


class ForestConfig(ConfigSection):
    key = "forest"

    trees: Annotated[int, Field(ge=1, le=10_000)]
    inputs: Annotated[float, Field(gt=0, le=1)] | None
    leaf_rows: Count
    random_cuts: bool


@dataclass(frozen=True)
class ForestLearner(TabularLearner):
    config_class = ForestConfig

    options: ForestConfig

    @classmethod
    def from_settings(cls, settings: Settings) -> "ForestLearner":
        return cls(settings.seed, settings.get_section(ForestConfig))

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("sklearn.ensemble",)

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        return {"train.method": "forest"} | self.options.to_dotted_dict()

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        options = self.options
        inputs_per_split = self._get_input_fraction(schema.task, schema.encoded_width) * schema.encoded_width
        leaf_count = (
            row_count / options.leaf_rows * (1 if options.random_cuts else 0.64) * (0.4 if schema.classes else 1)
        )
        seconds = 5e-4 + row_count * np.log2(row_count + 1) * (inputs_per_split + 1) * (
            1.5e-8 if options.random_cuts else 4e-8
        )
        return Cost(options.trees * seconds, options.trees * leaf_count * (16 + 4 * schema.output_count))

    def fit_predictor(self, x: Array, y: Array, task: Task, seed: int) -> TreeEnsemble:
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        # On one-hot targets the squared error equals the Gini impurity, so regression trees serve every task.
        options, forest_class = self.options, ExtraTreesRegressor if self.options.random_cuts else RandomForestRegressor
        forest = forest_class(
            options.trees,
            max_features=self._get_input_fraction(task, x.shape[1]),
            min_samples_leaf=options.leaf_rows,
            random_state=seed % 2**32,
        ).fit(clip_to_float32(x), y[:, 0] if y.shape[1] == 1 else y)
        # Mix in the uniform distribution with weight 1 / (n + 1), so that no probability is exactly 0 or 1.
        smoothing = 1 / (len(y) + 1) if task == CLASSIFICATION else 0.0
        trees = [convert_sklearn_tree(member.tree_) for member in forest.estimators_]
        smoothed = ((1 - smoothing) * tree.leaves + smoothing / y.shape[1] for tree in trees)
        return TreeEnsemble.from_trees(
            [tree._replace(leaves=leaves / len(trees)) for tree, leaves in zip(trees, smoothed, strict=True)]
        )

    def describe_model(self, schema: Schema) -> str:
        noun = "extremely randomised tree" if self.options.random_cuts else "tree"
        return f"a random forest of {format_count(self.options.trees, noun)}"

    def describe_method(self, schema: Schema) -> str:
        inputs_per_split = f"{self.options.inputs or DEFAULT_INPUT_FRACTION:.0%} of the inputs"
        if schema.task == CLASSIFICATION and self.options.inputs is None:
            inputs_per_split = "the square root of the number of inputs"
        return (
            f"Each split tried {inputs_per_split}, and each leaf held at least "
            f"{format_count(self.options.leaf_rows, 'row')}."
        )

    def _get_input_fraction(self, task: Task, input_count: int) -> float:
        return self.options.inputs or (
            input_count**-0.5 + 1e-9 if task == CLASSIFICATION and input_count > 1 else DEFAULT_INPUT_FRACTION
        )


def convert_sklearn_tree(tree: Any) -> Tree:
    """Convert a scikit-learn `tree`, whose internal nodes and leaves share one numbering, to a `Tree`."""
    is_leaf = tree.children_left < 0
    node_ids = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    children = np.column_stack([tree.children_left, tree.children_right])[~is_leaf]
    return Tree(tree.feature[~is_leaf], tree.threshold[~is_leaf], node_ids[children], tree.value[is_leaf, :, 0])
