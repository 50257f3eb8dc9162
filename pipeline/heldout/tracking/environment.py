"""The installed software, described so that it can be installed again."""

import json
import platform
import re
from functools import cache
from importlib.metadata import distribution, distributions, version
from pathlib import Path

from ..core.seeds import compute_code_fingerprint, get_code_fingerprint, get_library_versions, get_package_version
from .git import get_remote_url, run_git, strip_credentials
from .location import to_local_path

ENVIRONMENT_TAG = "heldout.environment."
REQUIREMENTS_FILE = "requirements.txt"


def get_environment() -> dict[str, str]:
    """Return the library versions and the processor, on which bitwise reproducibility depends."""
    libraries = {name: version(name) for name in ("heldout", "mlflow")} | get_library_versions()
    cpu_info = Path("/proc/cpuinfo")
    cpu_model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    machine = f"{platform.system()} {platform.machine()} {cpu_model[1] if cpu_model else platform.processor()}"
    return libraries | {"python": platform.python_version(), "platform": machine.strip()}


def format_pin(name: str, installed_version: str) -> str:
    """Return `name==version` without a local label such as +cpu, which package indexes lack."""
    return f"{name}=={installed_version.partition('+')[0]}"


@cache
def freeze_environment() -> str:
    """Return a requirements file for heldout and every other installed package."""
    # Reversed, so that the first of two installations on sys.path wins, as it does for imports.
    packages = reversed([package.metadata for package in distributions()])
    pins = {package["Name"]: package["Version"] for package in packages if package["Name"] not in (None, "heldout")}
    lines = [format_pin(name, pins[name]) for name in sorted(pins, key=str.lower)]
    return "\n".join([f"# Python {platform.python_version()}", *format_heldout_requirement(), *lines, ""])


def format_heldout_requirement() -> list[str]:
    """Return the lines of a requirements file that install this heldout from where it came from (PEP 610)."""
    origin = json.loads(distribution("heldout").read_text("direct_url.json") or "{}")
    comment = f"# heldout {get_package_version()}"
    if not origin:  # installed from a package index
        return [comment, f"heldout[export]=={version('heldout')}"]
    url = strip_credentials(origin["url"])
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    elif "dir_info" in origin and (clone := to_local_path(url)):
        if commit_url := _get_commit_url(clone):
            url = commit_url
        else:
            comment += ", which matches no commit. The directory below may have changed since."
    return [comment, f"heldout[export] @ {url}"]


def _get_commit_url(clone: Path) -> str | None:
    """Return pip's URL for the clone's HEAD, or None if the running code differs from that commit."""
    is_repository_root = run_git(clone, "rev-parse", "--show-prefix") == ""
    is_clean = run_git(clone, "status", "--porcelain", "--", "pipeline", "pyproject.toml") == ""
    if not (is_repository_root and is_clean):
        return None
    if compute_code_fingerprint(clone / "pipeline" / "heldout") != get_code_fingerprint():
        return None
    url = get_remote_url(clone) if run_git(clone, "branch", "--remotes", "--contains", "HEAD") else None
    if url is None or (clone / url).exists():  # not pushed, or cloned from a directory
        # Older pip needs a host.
        url = (clone / (url or "")).resolve().as_uri().replace("file:///", "file://localhost/")
    elif "://" not in url:  # git@host:path
        url = "ssh://" + url.replace(":", "/", 1)
    return f"git+{url}@{run_git(clone, 'rev-parse', 'HEAD')}"
