"""The complete settings model, and validation across its sections."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, create_model

from ..core.scopes import Scope
from ..core.settings import Settings
from ..learners import LEARNERS, build_learner
from ..metrics.definitions import METRICS
from ..resampling import SCHEMES
from ..resampling.inner import InnerConfig
from ..resampling.scheme import RowOrder
from ..runtime.errors import UserError, format_suggestion
from ..runtime.options import ConfigSection
from ..runtime.transforms import TRANSFORMS


def _list_learner_sections() -> list[type[ConfigSection]]:
    transform_sections = (section for transform in TRANSFORMS.values() for section in transform.config_sections)
    return [
        *(learner.config_class for learner in LEARNERS.values() if learner.config_class),
        *transform_sections,
        InnerConfig,
    ]


def _create_fields() -> dict[str, Any]:
    scopes = {scheme.config_class: Scope.FOLDS | Scope.OWN_STEP for scheme in SCHEMES.values()}
    scopes |= dict.fromkeys(_list_learner_sections(), Scope.LEARNER)
    # A section that conf/config.yaml lacks takes the defaults of its class.
    return {
        section.key: (Annotated[section, scope], Field(default_factory=dict, validate_default=True))
        for section, scope in scopes.items()
        if section.key not in Settings.model_fields
    }


# The shared sections, plus those declared by the schemes and learners.
AllSettings = create_model("AllSettings", __base__=Settings, __module__=__name__, **_create_fields())


def validate_consistency(settings: Settings) -> None:
    for name in settings.schemes:
        _validate_choice("schemes", name, SCHEMES)
    if settings.decide.metric:
        _validate_choice("decide.metric", settings.decide.metric, METRICS)
    for message, is_violated in _find_scheme_conflicts(settings).items():
        if is_violated:
            raise UserError(f"{message}.")
    for candidate in map(settings.apply_candidate, settings.get_candidates()):
        _validate_choice("train.method", candidate.train.method, LEARNERS)
        for name in candidate.preprocess:
            _validate_choice("preprocess", name, TRANSFORMS)
    build_learner(settings)


def _validate_choice(key: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise UserError(f"{key} cannot be '{name}'. {format_suggestion(name, choices)}")


def _find_scheme_conflicts(settings: Settings) -> dict[str, bool]:
    schemes, primary, is_series = settings.schemes, settings.decide.scheme, settings.data.time is not None
    shuffled, chronological = (
        " and ".join(name for name in schemes if SCHEMES[name].row_order == order)
        for order in (RowOrder.SHUFFLED, RowOrder.CHRONOLOGICAL)
    )
    return {
        "schemes names a scheme twice": len(set(schemes)) < len(schemes),
        f"data.time is set, and {shuffled} would train on the future, which biases the score optimistically. "
        'Use "schemes=[rolling]"': is_series and bool(shuffled),
        (
            f"{chronological} needs rows in time order. Set data.time to the time column, or to `row` for the file's "
            "order"
        ): (bool(chronological) and not is_series),
        "holdout's test rows are named but not used. Add holdout to schemes": (
            settings.holdout.has_test_data and settings.holdout.key not in schemes
        ),
        f"decide.scheme cannot be {primary}: it never ranks runs, since choosing by a holdout's test rows would spoil "
        "them and a curve mixes sizes": (primary in SCHEMES and not SCHEMES[primary].can_rank),
        f"decide.scheme is {primary}, which is not in schemes": primary not in (None, *schemes),
    }
