"""`pronk upload` and `pronk ui`: fill the MLflow store, and look at it."""

import os
import socket
import sys
from contextlib import nullcontext

from pronk.commands.arguments import positive, store_parser
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.system import platforms
from pronk.text.redaction import redact
from pronk.tracking.mlflow import mlflow_store, store_file


def upload_runs(arguments: list[str]) -> int:
    """Send MLflow what it lacks of runs or sweeps: after an outage or a SIGKILL, or with tracking off."""
    parser = store_parser("upload", upload_runs.__doc__)
    parser.add_argument("runs", nargs="+", help="folders of runs or sweeps")
    options = parser.parse_args(arguments)
    from pronk.tracking.mlflow.upload import upload

    complete = True
    for given in map(Folder.open, options.runs):
        for folder in [given, *(given.jobs if given.is_sweep else [])]:
            with given.locked(), folder.locked() if folder != given else nullcontext():
                link = upload(folder, options.uri, patient=True)
                print(f"{folder.manifest['name']}: {link or 'not sent'}")
                complete &= bool(link)
    return int(not complete)


def serve_ui(arguments: list[str]) -> int:
    """Serve the MLflow UI on loopback, until interrupted."""
    parser = store_parser("ui", serve_ui.__doc__)
    parser.add_argument("--port", type=positive, default=mlflow_store.UI_PORT)
    options = parser.parse_args(arguments)
    uri = mlflow_store.locate(options.uri)
    if mlflow_store.is_server(uri):
        raise Refused(f"{uri} is a tracking server, which has a UI of its own. Open it in a browser.")
    if (path := store_file.path_of(uri)) and not path.exists():
        raise Refused(f"There is no {path} yet. Run a job from this folder first, or give --uri.")
    with mlflow_store.refusing_faults(uri):
        mlflow_store.open_client(uri)  # Check the store first, or the server would migrate it unasked.
    try:
        socket.create_server(("127.0.0.1", options.port)).close()
    except (OSError, OverflowError) as error:
        raise Refused(f"Port {options.port} cannot be opened: {error}. Give --port.") from error
    print(
        f"{redact(uri)} at http://127.0.0.1:{options.port}/#/experiments?{mlflow_store.NOT_GENAI}",
        "It opens in a few seconds. Ctrl-C ends it.",
        sep="\n",
        flush=True,
    )
    # One worker and no job runner take 0.4 GB, where MLflow's defaults take 2.5.
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_REGISTRY_STORE_URI": uri, "PYTHONWARNINGS": "ignore"}
    command = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(options.port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    platforms.exec_command([sys.executable, *command], os.environ | variables)
