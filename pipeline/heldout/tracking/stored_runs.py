"""Loading the settings, data and results of a parent run."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

from mlflow.entities import Run

from ..core.seeds import compute_md5
from ..core.settings import Settings
from ..data.load import load_dataset
from ..evaluation.study import RESULT_FILE, Study
from ..resampling.holdout import mark_holdout_rows
from ..runtime.errors import UserError
from ..runtime.records import Dataset, FinalResult, SchemeResult
from .artifacts import get_run_artifacts
from .dvc_files import find_cached_file
from .lineage import DATA_HASH_TAG
from .store import DATA_FILE, DATA_TAG, FINAL_FILE, Store, get_run_schemes


def load_run_settings(store: Store, run: Run) -> Settings:
    return get_run_artifacts(store, run).load_settings()


def load_run_data(store: Store, run: Run, settings: Settings) -> Dataset:
    """Return the run's prepared dataset. `settings` are the run's own."""
    if settings.tracking.log_data:
        return get_run_artifacts(store, run).load(Dataset, DATA_FILE)
    # The store has only the files' hashes. Copies get the original names, because a suffix selects the reader.
    copies = {}
    for key, path in settings.data_files.items():
        copy = Path(mkdtemp(dir=store.temp_dir), Path(path).name)
        copies[key] = str(shutil.copyfile(_find_data_file(store, run, path, run.data.tags[DATA_HASH_TAG + key]), copy))
    settings = settings.replace_values(copies)
    data = mark_holdout_rows(load_dataset(store.temp_dir, settings), settings)
    if data.metadata.fingerprint != run.data.tags[DATA_TAG]:
        raise UserError(
            f"Run {run.info.run_id[:8]} was logged with tracking.log_data=false, and this heldout reads its data file "
            "differently. Install the heldout that the run's requirements.txt names, or train again."
        )
    return data


def load_run_result(store: Store, run: Run, scheme: str) -> SchemeResult:
    return get_run_artifacts(store, run).load(SchemeResult, f"schemes/{scheme}/{RESULT_FILE}")


def load_run_results(store: Store, run: Run) -> dict[str, SchemeResult]:
    return {scheme: load_run_result(store, run, scheme) for scheme in get_run_schemes(run)}


def load_run_study(store: Store, run: Run) -> Study:
    settings = load_run_settings(store, run)
    final = get_run_artifacts(store, run).load(FinalResult, FINAL_FILE)
    return Study(settings, load_run_data(store, run, settings), load_run_results(store, run), final)


def _find_data_file(store: Store, run: Run, path: str, md5: str) -> Path:
    """Return the project's file at `path` if its hash is `md5`, else the file with that hash in DVC's cache."""
    file = store.location.root / path
    if file.is_file() and compute_md5(file) == md5:
        return file
    if cached_file := find_cached_file(store.location.root, md5):
        return cached_file
    raise UserError(
        f"Run {run.info.run_id[:8]} was logged with tracking.log_data=false, so its training rows must come from "
        f"{path}, and neither that file nor DVC's cache has the run's version (MD5 {md5}). "
        "Get it with `dvc fetch --all-commits`."
    )
