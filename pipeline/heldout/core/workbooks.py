"""Deciding whether an existing workbook may be replaced."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from ..runtime.errors import UserError, format_list

AUTHOR = "heldout"  # recorded in every workbook and exported model, to recognise them later


def validate_workbook_overwrite(path: Path, own_sheets: Collection[str], content: str) -> None:
    """Raise unless `path` is absent, or is a workbook by heldout that has no sheets besides `own_sheets`.

    `content` names what is being written, such as "model".
    """
    if not path.is_file() or path.stat().st_size == 0:
        return
    from openpyxl import load_workbook

    remedy = "Choose another name, or use --force to replace the whole file."
    try:
        with closing(load_workbook(path, read_only=True)) as workbook:
            is_own_file = workbook.properties.creator == AUTHOR
            foreign_sheets = [name for name in workbook.sheetnames if not is_own_file or name not in own_sheets]
    except Exception:  # an encrypted or damaged workbook raises one of many types
        raise UserError(f"{path.name} exists, and its sheets cannot be read. {remedy}") from None
    if foreign_sheets:
        names = format_list(f"'{name}'" for name in foreign_sheets)
        raise UserError(f"{path.name} has sheets that are no {content} that heldout wrote: {names}. {remedy}")
