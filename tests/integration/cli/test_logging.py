"""`heldout --verbose`."""

import subprocess

from processes import build_environment
from support import ROOT

SETTINGS = [f"data.path={ROOT / 'data' / 'auto-mpg.csv'}", "data.target=mpg", "schemes=[kfold]"]


def run_heldout(directory, *arguments):
    return subprocess.run(
        ["heldout", *arguments], cwd=directory, env=build_environment(), capture_output=True, text=True
    )


def test_verbose_logs_to_standard_error_only(tmp_path):
    quiet = run_heldout(tmp_path, "check", *SETTINGS)
    verbose = run_heldout(tmp_path, "--verbose", "check", *SETTINGS)
    assert (verbose.stdout, quiet.stderr) == (quiet.stdout, "")
    assert "392 rows, 9 columns" in verbose.stderr


def test_a_logged_traceback_masks_credentials(tmp_path):
    result = run_heldout(tmp_path, "--verbose", "check", *SETTINGS, "decide.metric=https://user:hunter2@localhost")
    assert result.returncode == 2
    assert "Traceback" in result.stderr
    assert "decide.metric cannot be" in result.stderr
    assert "hunter2" not in result.stderr
