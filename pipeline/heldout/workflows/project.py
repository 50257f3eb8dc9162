"""The paths in a project's directory, and loading of the stages' outputs."""

from dataclasses import dataclass
from pathlib import Path

from ..config.compose import load_project_settings, restore_settings
from ..config.keys import flatten_keys, has_scope, set_nested
from ..config.yaml_io import read_yaml
from ..core.scopes import Scope, select_values
from ..core.seeds import get_package_version
from ..core.settings import Settings
from ..evaluation.study import FINAL, RESULT_FILE, Study, compute_result_key
from ..runtime import serialization
from ..runtime.errors import UserError
from ..runtime.records import FIRST_VERSION, Dataset, FinalResult, SchemeResult
from ..runtime.secrets import MASK

VERSION_KEY = "read_with"  # in the section `data` of outputs/config.yaml


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def from_cwd(cls) -> "Project":
        for directory in (Path.cwd(), *Path.cwd().parents):
            if (directory / "params.yaml").is_file() and (directory / "conf" / "config.yaml").is_file():
                return cls(directory)
        raise UserError(
            "This directory is not a heldout project. Change to one, or make one with "
            "`heldout init my-study data.path=FILE data.target=COLUMN`."
        )

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    @property
    def config_file(self) -> Path:
        return self.outputs / "config.yaml"

    @property
    def data_file(self) -> Path:
        return self.outputs / "data.safetensors"

    @property
    def final_file(self) -> Path:
        return self.outputs / "final.safetensors"

    @property
    def receipt_file(self) -> Path:
        return self.root / "mlruns" / "receipt.json"

    @property
    def checkpoint_directory(self) -> Path:
        """Outside outputs/, because DVC clears that directory before it runs a stage."""
        return self.root / ".chunks"

    def get_duration_file(self, step: str) -> Path:
        """Return the file with the training time of `step`. It varies between runs, so it is not a stage output."""
        return self.outputs / "seconds" / step

    def get_scheme_directory(self, scheme: str) -> Path:
        return self.outputs / "schemes" / scheme

    def load_settings(self) -> Settings:
        """Return the settings in outputs/config.yaml, with the credentials that are masked there."""
        values = read_yaml(require_file(self.config_file))
        values.pop("fitting", None)
        values["data"].pop(VERSION_KEY, None)
        if any(MASK in str(value) for key, value in flatten_keys(values).items() if has_scope(key, Scope.SECRET)):
            for key, value in select_values(load_project_settings(self.root), Scope.SECRET).items():
                set_nested(values, key, value)
        return restore_settings(values)

    def validate_output_path(self, settings: Settings, output_path: Path | None, *input_paths: Path) -> None:
        names = settings.data_files.values()
        if output_path and output_path.resolve() in [
            path.resolve() for path in (*input_paths, *(self.root / name for name in names))
        ]:
            raise UserError(f"-o would overwrite the data in {output_path.name}. Choose another name.")

    def read_heldout_versions(self) -> set[str]:
        """Return the heldout versions that produced the files in outputs/."""
        schemes = self.load_settings().schemes if self.config_file.exists() else ()
        files = [self.final_file, *(self.get_scheme_directory(scheme) / RESULT_FILE for scheme in schemes)]
        versions = {serialization.read_header(file).get("made_with", FIRST_VERSION) for file in files if file.exists()}
        if self.data_file.exists():
            versions.add(serialization.read_header(self.data_file)["reading"].get("made_with", FIRST_VERSION))
        return versions

    def load_data(self) -> Dataset:
        return serialization.load_record(Dataset, require_file(self.data_file))

    def load_study(self) -> Study:
        settings, data = self.load_settings(), self.load_data()
        files = {scheme: require_file(self.get_scheme_directory(scheme) / RESULT_FILE) for scheme in settings.schemes}
        results = {scheme: serialization.load_record(SchemeResult, file) for scheme, file in files.items()}
        final = serialization.load_record(FinalResult, require_file(self.final_file))
        config_version = read_yaml(self.config_file)["data"].get(VERSION_KEY, FIRST_VERSION)
        steps: dict[str, SchemeResult | FinalResult] = {**results, FINAL: final}
        for step, result in steps.items():
            if result.package_version != get_package_version():  # another version's key cannot be recomputed
                if result.package_version != config_version:
                    raise UserError(f"The results of {step} come from another heldout. Run `dvc repro --force`.")
            elif result.key != compute_result_key(data, settings, step):
                raise UserError(f"The results of {step} come from other data or settings. Run `dvc repro`.")
        duration_files = [self.get_duration_file(step) for step in (*results, FINAL)]
        return Study(
            settings,
            data,
            results,
            final,
            train_seconds=sum(float(file.read_text()) for file in duration_files if file.exists()),
        )


def require_file(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path.name} has not been made yet. Run `dvc repro`.")
    return path
