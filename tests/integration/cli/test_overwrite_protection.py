"""No command replaces a workbook that has a sheet which the command did not write."""

import pytest
from openpyxl import Workbook, load_workbook

from heldout import UserError

COMMANDS = {"predict": ["predict", "data/lab.csv"], "export": ["export"], "compare": ["compare"]}


@pytest.fixture(params=COMMANDS)
def write_workbook(request, project, cli):
    cli(project, "promote")
    return lambda *flags: cli(project, *COMMANDS[request.param], "-o", "lab.xlsx", *flags)


def assert_overwrite_rejected(write_workbook, path, message):
    content = path.read_bytes()
    with pytest.raises(UserError, match=f"{message}.*--force"):
        write_workbook()
    assert path.read_bytes() == content


def test_workbook_is_overwritten_only_if_heldout_wrote_every_sheet(write_workbook, project):
    path = project / "lab.xlsx"
    write_workbook()
    write_workbook()
    workbook = load_workbook(path)
    generated_sheets = workbook.sheetnames
    workbook.create_sheet("Raw data").sheet_state = "hidden"
    workbook.save(path)
    assert_overwrite_rejected(write_workbook, path, "heldout wrote: 'Raw data'")

    workbook = Workbook()
    workbook.active.title = generated_sheets[0]  # a user's sheet with a generated sheet's name
    workbook.save(path)
    assert_overwrite_rejected(write_workbook, path, f"heldout wrote: '{generated_sheets[0]}'")

    path.write_bytes(b"\xd0\xcf\x11\xe0 as an encrypted workbook starts")
    assert_overwrite_rejected(write_workbook, path, "cannot be read")

    write_workbook("--force")
    assert load_workbook(path).sheetnames == generated_sheets


def test_force_does_not_overwrite_the_input(project, cli):
    with pytest.raises(UserError, match="would overwrite the data"):
        cli(project, "predict", "new.xlsx", "-o", "new.xlsx", "--force")
