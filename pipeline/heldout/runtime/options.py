"""The base class and field types of config sections."""

from pathlib import PurePath
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def to_tuple(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value  # an array, or a frame's columns
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def is_in_section(key: str, section: str) -> bool:
    return key == section or key.startswith(f"{section}.")


def _to_text(value: Any) -> Any:
    # YAML parses a column name such as 1 or true as a number or a boolean.
    return str(value) if isinstance(value, int | float | PurePath) else value


Text = Annotated[str, BeforeValidator(_to_text), Field(min_length=1)]
Names = Annotated[tuple[Text, ...], BeforeValidator(to_tuple)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    key: ClassVar[str]  # the section's key in conf/config.yaml

    def to_dotted_dict(self, *names: str) -> dict[str, Any]:
        """Return the JSON values of the settings in `names` (default: all), by dotted key."""
        values = self.model_dump(mode="json", include=set(names) or None)
        return {f"{self.key}.{name}": value for name, value in values.items()}
