"""Masking the credentials in URIs and connection strings."""

import re

MASK = "***"

_SECRET_PARAMETER = (
    r"[\w.-]*(?:password|passwd|pwd|token|secret|signature|credentials?|(?:access|account|api|secret)[_-]?key)"
    r"|key|sig|odbc_connect"
)
# In each pattern, group 1 is kept and the rest of the match is the secret.
_PATTERNS = (
    r"(://[^:/@\s]*:)\S*(?=@)",  # scheme://user:PASSWORD@host
    r"(https?://)[^:/@\s]+(?=@)",  # https://TOKEN@host
    r"(;\s*(?:pwd|password)=)(?:\{(?:[^}]|\}\})*\}|[^;\n]*(?=;))",  # an ODBC value, which may contain spaces
    rf"([?&;](?:{_SECRET_PARAMETER})=)[^&\s]+",
)


def redact_credentials(text: str) -> str:
    """Return `text` with the credentials of every URI in it replaced by MASK."""
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{MASK}", text, flags=re.IGNORECASE)
    return text


def has_credentials(uri: str) -> bool:
    return redact_uri(uri) != uri


def redact_uri(uri: str) -> str:
    """Like `redact_credentials`, for a string that is exactly one URI, so that a space does not end a password."""
    return redact_credentials(uri.replace(" ", "\0")).replace("\0", " ")
