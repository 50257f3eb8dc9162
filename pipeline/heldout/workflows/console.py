"""Terminal output. User text is never parsed as markup, and control characters and credentials are removed."""

import logging
from collections.abc import Iterable, Sequence

from ..runtime.secrets import redact_credentials


def print_lines(*lines: str) -> None:
    for line in lines:
        print(sanitize_text(line), flush=True)


def sanitize_text(text: str) -> str:
    return "".join(
        character if character.isprintable() or character == "\n" else " " for character in redact_credentials(text)
    )


def print_table(rows: Sequence[Sequence[str]], text_columns: Iterable[int] = (0,)) -> None:
    """Print `rows` with `text_columns` left-aligned. Never wrap or truncate, so it can be pasted and searched."""
    widths, left_aligned = [max(map(len, column)) for column in zip(*rows, strict=True)], set(text_columns)
    for row in rows:
        cells = (
            cell.ljust(widths[index]) if index in left_aligned else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        print_lines(("  " + "  ".join(cells)).rstrip())


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return sanitize_text(super().format(record))


def enable_logging() -> None:
    """Send heldout's debug records, and no other library's, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SanitizingFormatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("heldout")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)
