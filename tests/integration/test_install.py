"""The built wheel, installed in an isolated venv outside the checkout."""

import sys
import tomllib

import pandas as pd

from support import ROOT, create_minimal_venv, make_nonlinear_frame, run_command


def test_init_repro_promote_and_predict_from_the_wheel(tmp_path):
    run_command(ROOT, sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    create_minimal_venv(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], tmp_path / "env"
    )
    pip_arguments = ["pip", "--python", tmp_path / "env/bin/python", "install", "--no-deps", "--no-index"]
    run_command(tmp_path, sys.executable, "-m", *pip_arguments, *tmp_path.glob("*.whl"))
    env_vars = {"PATH": f"{tmp_path}/env/bin:/usr/local/bin:/usr/bin:/bin"}
    assert str(tmp_path) in run_command(tmp_path, "python", "-c", "import heldout; print(heldout.__file__)", **env_vars)

    file_name, project = "Mesures d'été ${x}; 1.xlsx", tmp_path / "mon étude"
    make_nonlinear_frame().rename(columns={"y": "rendement (%)"}).to_excel(tmp_path / file_name, index=False)
    run_command(
        tmp_path,
        "heldout",
        "init",
        project,
        f"data.path={file_name}",
        "data.target=rendement (%)",
        "schemes=[kfold]",
        **env_vars,
    )
    assert "beats the mean" in run_command(project, "dvc", "repro", **env_vars)
    assert "up to date" in run_command(project, "dvc", "status", **env_vars)
    assert "version 1" in run_command(project, "heldout", "promote", **env_vars)
    run_command(project, "heldout", "predict", tmp_path / file_name, "-o", "prévu.xlsx", **env_vars)
    predicted = pd.read_excel(project / "prévu.xlsx", engine="calamine")
    assert predicted["rendement (%)"].corr(predicted["rendement (%)_predicted"]) > 0.9
    error_output = run_command(project, "heldout", "check", "model.hiden=3", status=2, **env_vars)
    assert error_output == "Error: There is no setting 'model.hiden'. Did you mean 'model.hidden'?\n"
