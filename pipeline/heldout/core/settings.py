"""The types and valid ranges of the settings. conf/config.yaml has their defaults and descriptions."""

import codecs
import re
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..runtime.options import ConfigSection, Count, Fraction, Names, NonNegativeInt, PositiveFloat, Text, to_tuple
from ..runtime.records import UserModule
from ..runtime.secrets import has_credentials
from .scopes import Scope

SectionT = TypeVar("SectionT", bound=ConfigSection)

FRAME_PATH = "frame"  # placeholder for data.path when the data comes from the Python API
DATA_FILE_KEYS = ("data.path", "data.target_path", "holdout.path")

ServiceUri = Annotated[Text | None, Scope.MACHINE | Scope.SECRET]


def _normalize_missing_tokens(value: Any) -> Any:
    """Replace null with an empty tuple in a mapping from column name to missing-value tokens."""
    if not isinstance(value, Mapping):
        return value
    return {name: () if tokens is None else tokens for name, tokens in value.items()}


def _validate_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"data.encoding cannot be '{name}'. Name one such as cp1251, latin-1 or utf-16-le") from None
    return name


def sanitize_model_name(text: str) -> str:
    """Replace the characters that are invalid in a registered model's name or a models:/ URI."""
    return re.sub(r"""[/\\:@%?#;'"\x00-\x1f]+""", "-", text)[:200].strip(" .") or "heldout"


class DataConfig(ConfigSection):
    keeps_all_rows: ClassVar[bool] = False

    path: Text
    target: Annotated[Names, Field(min_length=1)]
    features: Annotated[Names, Field(min_length=1)] | None
    ignore: Names
    exclude: Annotated[Names, Scope.DATA | Scope.ROW_LABELS]
    row_names: Text | None
    task: Literal["regression", "classification"] | None
    positive: Text | None
    categories: Names
    log: Names
    missing: Annotated[dict[Text, Names] | Names, BeforeValidator(_normalize_missing_tokens)]
    detection_limit: Literal["half", "limit", "zero", "missing"] | None
    group: Names | None
    group_duplicates: bool
    check_order: bool
    time: Text | None
    horizon: NonNegativeInt
    lags: Annotated[int, Field(ge=0, le=1000)]
    input_lags: Annotated[int, Field(ge=1, le=1000)]
    season: NonNegativeInt | None
    sheet: Text | None
    header: NonNegativeInt | None
    all_rows: bool
    skip_lines: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(to_tuple)]
    separator: Annotated[str, Field(pattern=r"^(.|tab|space)$")] | None
    decimal: Literal["point", "comma"] | None
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None
    target_path: Text | None
    samples: Literal["rows", "columns"] | None

    @property
    def global_missing_tokens(self) -> tuple[str, ...]:
        return () if isinstance(self.missing, dict) else self.missing

    @property
    def column_missing_tokens(self) -> dict[str, tuple[str, ...]]:
        return self.missing if isinstance(self.missing, dict) else {}


class PredictionDataConfig(DataConfig):
    """Data settings for prediction. Hidden and summary rows are retained, so that every row has an output line."""

    keeps_all_rows: ClassVar[bool] = True


class EstimatorConfig(ConfigSection):
    target: str  # a class or function; for an instance, only its description
    source: str | None = None  # source code of its file in modules/
    arguments: dict[str, Any] = Field(default_factory=dict)
    instance: Any = Field(None, exclude=True)  # from the Python API


class ModelConfig(ConfigSection):
    key = "model"

    hidden: Annotated[tuple[Count, ...], BeforeValidator(to_tuple)]
    activation: Literal["tanh", "logistic", "relu", "elu"] | None
    members: Annotated[int, Field(ge=1, le=1000)]
    components: Annotated[int, Field(ge=1, le=200)] | None
    scaling: Literal["standard", "range", "centre"]
    clip: Annotated[float, Field(ge=0)] | None
    module: UserModule | None
    estimator: EstimatorConfig | None


class TrainConfig(ConfigSection):
    key = "train"

    method: str
    epochs: Annotated[int, Field(ge=1, le=100_000)]
    patience: NonNegativeInt
    refit: bool
    start: Literal["small", "wide", "nguyen_widrow"] | None
    precision: Literal["float32", "float64"]
    decay: Annotated[float, Field(ge=0)]
    class_decay: Annotated[float, Field(ge=0)]
    bayes: Literal["none", "shared", "inputs"]
    caution: PositiveFloat
    tolerance: Annotated[float, Field(ge=0)]
    error_units: Literal["scaled", "original"]
    mu: PositiveFloat
    mu_down: Fraction
    mu_up: Annotated[float, Field(ge=1.1)]
    mu_max: Annotated[float, Field(gt=0, le=1e30)]
    min_gradient: Annotated[float, Field(ge=0)]
    learning_rate: PositiveFloat
    batch_size: Count


class HoldoutConfig(ConfigSection):
    key = "holdout"

    share: Fraction
    path: Text | None
    features: Names
    target: Names

    @property
    def has_test_data(self) -> bool:
        return bool(self.path or self.features or self.target)


class FinalConfig(ConfigSection):
    key = "final"

    starts: Annotated[int, Field(ge=1, le=1000), Scope.FIT | Scope.OWN_STEP]
    validation: Annotated[Fraction, Scope.FOLDS]  # every scheme's blocked folds use it too


class ThresholdConfig(ConfigSection):
    key = "threshold"

    probability: Fraction | None
    sensitivity: Fraction | None
    balanced: bool

    @property
    def active_rules(self) -> dict[str, Any]:
        """The threshold settings that are set, by dotted key. At most one is valid."""
        return {key: value for key, value in self.to_dotted_dict().items() if value}

    @property
    def is_learned(self) -> bool:
        return self.balanced or self.sensitivity is not None

    @model_validator(mode="after")
    def _validate_single_rule(self) -> Self:
        if len(self.active_rules) > 1:
            raise ValueError(f"{' and '.join(self.active_rules)} each decide the threshold, so set only one")
        return self


class IntervalsConfig(ConfigSection):
    level: Annotated[float, Field(ge=0.5, lt=1)]
    adaptive: bool


class SelectionConfig(ConfigSection):
    scheme: str | None
    metric: str | None  # a key of METRICS
    margin: Annotated[float, Field(ge=0, lt=1)]


class ComputeConfig(ConfigSection):
    workers: Annotated[int, Field(ge=1, le=1024)] | None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$"), Scope.FIT]
    scheduler: ServiceUri


class TrackingConfig(ConfigSection):
    uri: ServiceUri
    artifacts: ServiceUri
    experiment: Text | None
    fold_runs: bool
    log_data: bool

    @model_validator(mode="after")
    def _validate_experiment(self) -> Self:
        if self.experiment and sanitize_model_name(self.experiment) != self.experiment:
            raise ValueError(
                f"tracking.experiment also names the model, so write it as '{sanitize_model_name(self.experiment)}'"
            )
        return self

    @model_validator(mode="after")
    def _validate_artifacts(self) -> Self:
        if self.artifacts and has_credentials(self.artifacts):
            raise ValueError(
                "tracking.artifacts contains a password, and MLflow would store it in the artifact URI of every run. "
                "Remove it, and supply the credentials through the storage client's environment variables or key file"
            )
        return self


class Settings(ConfigSection):
    """The shared config sections. The `config` package adds the sections of each scheme and learner."""

    recipe: Annotated[str, Scope.REPORT]  # only a label: the recipe's values are in the other settings
    data: Annotated[DataConfig, Scope.DATA]
    model: Annotated[ModelConfig, Scope.LEARNER]
    train: Annotated[TrainConfig, Scope.LEARNER]
    preprocess: Annotated[Names, Scope.LEARNER]
    search: Annotated[dict[str, list[Any]], Scope.LEARNER]  # candidate values, by dotted key
    schemes: Annotated[Names, Field(min_length=1), Scope.DATA]  # including holdout reserves test rows
    holdout: Annotated[HoldoutConfig, Scope.DATA | Scope.OWN_STEP]
    final: FinalConfig
    threshold: Annotated[ThresholdConfig, Scope.FIT]
    seed: Annotated[NonNegativeInt, Scope.FIT]
    split_seed: Annotated[NonNegativeInt, Scope.DATA | Scope.FOLDS]
    intervals: Annotated[IntervalsConfig, Scope.REPORT]
    decide: Annotated[SelectionConfig, Scope.REPORT]
    compute: Annotated[ComputeConfig, Scope.MACHINE]
    tracking: Annotated[TrackingConfig, Scope.TRACKING]

    @property
    def data_files(self) -> dict[str, str]:
        """The paths of the data files in use, by the key of their setting."""
        paths = (self.data.path, self.data.target_path, self.holdout.path)
        return {key: path for key, path in zip(DATA_FILE_KEYS, paths, strict=True) if path}

    def get_section(self, section_type: type[SectionT]) -> SectionT:
        return getattr(self, section_type.key)

    def get_candidates(self) -> list[dict[str, Any]]:
        """Return the Cartesian product of the values in `search`."""
        return [dict(zip(self.search, values, strict=True)) for values in product(*self.search.values())]

    def apply_candidate(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with the search candidate `values` applied and `search` cleared."""
        return self.replace_values({**values, "search": {}})

    def replace_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values`, by dotted key. model.estimator.C names an argument of the user's class."""
        sections: dict[str, Any] = dict(self)
        for key, value in values.items():
            section, *path = key.split(".", 2)
            if not path:
                sections[section] = value
                continue
            fields = sections[section] = dict(sections[section])
            if len(path) == 2:
                spec = fields[path[0]] if isinstance(fields[path[0]], dict) else vars(fields[path[0]])
                value = spec | {"arguments": spec["arguments"] | {path[1]: value}}
            fields[path[0]] = value
        return self.model_validate(sections)
