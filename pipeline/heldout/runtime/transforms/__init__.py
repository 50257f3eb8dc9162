"""Preprocessing. Each transform is fitted on a fold's training rows and stored with that fold's model."""

from .impute import Impute
from .msc import Msc
from .pca import Pca
from .power import Power, PowerTarget
from .savgol import Savgol
from .snv import Snv
from .transform import Transform

# The keys are the valid values of the `preprocess` setting.
TRANSFORMS: dict[str, type[Transform]] = {
    "snv": Snv,
    "msc": Msc,
    "savgol": Savgol,
    "pca": Pca,
    "power": Power,
    "power_target": PowerTarget,
    "impute": Impute,
}
