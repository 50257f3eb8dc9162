"""Running git."""

import re
import subprocess
from pathlib import Path


def run_git(directory: Path, *arguments: str) -> str | None:
    """Return the command's output, or None if it fails or git is not installed."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        process = subprocess.run(
            command, cwd=directory, capture_output=True, encoding="utf-8", errors="replace", check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return process.stdout.removesuffix("\n")


def get_remote_url(directory: Path) -> str | None:
    """Return the URL of the remote `origin`, without credentials."""
    url = run_git(directory, "config", "--get", "remote.origin.url")
    return url and strip_credentials(url)


def strip_credentials(url: str) -> str:
    """Remove the user info from an HTTP `url`, where the name may be a token, and only the password from an SSH one."""
    return re.sub(r"(?<=://)([^:/@]*):.*@", r"\1@", re.sub(r"^(https?://).*@", r"\1", url))
