"""The MLflow UI, served in this process so that no child process can outlive it."""

import logging
import os
import socket
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from jinja2 import Template

from . import views
from .store import Store

LOOPBACK_HOST, LANDING_PATH = "127.0.0.1", "/heldout"


def serve_ui(store: Store, experiment: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the UI on `port`, or on a free port if it is in use, until interrupted. `on_ready` receives the URL."""
    import uvicorn

    # The variables through which `mlflow server` passes the store's location to its workers.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = store.uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = store.location.artifact_root or "mlruns"
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with warnings.catch_warnings(action="ignore"):  # users cannot act on MLflow's deprecation warnings
        from mlflow.server import app as pages
        from mlflow.server.fastapi_app import app
    # Concurrent requests race on this import and can see a partly initialized module. None makes it fail immediately.
    sys.modules.setdefault("mlflow.server.auth", None)  # type: ignore[arg-type]
    pages.add_url_rule(LANDING_PATH, "landing", lambda: _render_landing_page(store, experiment))
    # The UI requests a presigned URL from every store and falls back if there is none, so that error is harmless.
    logging.getLogger("mlflow.server.handlers").addFilter(lambda record: "Presigned" not in record.getMessage())

    try:
        listener = socket.create_server((LOOPBACK_HOST, port))
    except OSError:
        listener = socket.create_server((LOOPBACK_HOST, 0))
    with listener:
        on_ready(f"http://{LOOPBACK_HOST}:{listener.getsockname()[1]}{LANDING_PATH}")
        uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2)).run([listener])


def _render_landing_page(store: Store, experiment_name: str) -> str:
    experiments = store.client.search_experiments()
    states = {
        experiment.experiment_id: state for experiment in experiments if (state := views.get_default_view(experiment))
    }
    table_links = [
        f"/#/experiments/{experiment.experiment_id}/runs"
        for experiment in experiments
        if experiment.name == experiment_name
    ]
    template = Template(Path(__file__).with_name("landing.html").read_text(encoding="utf-8"))
    return template.render(views=states, table=table_links[0] if table_links else "/")
