"""The commands besides training: eval, export, compare, ui, upload and node."""

import argparse
import os
import re
import socket
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from pronk.errors import Refused
from pronk.launch import use_launch_folder
from pronk.runs.folder import Folder, redact
from pronk.tracking import store
from pronk.tracking.display import number


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message}. See {self.prog} --help.")


def run(command: str, arguments: list[str]) -> int:
    if command == "node":
        from pronk.cluster.start import run_node

        run_node(arguments)
        return 0
    use_launch_folder()
    handler = {"eval": _eval, "export": _export, "compare": _compare, "ui": _ui, "upload": _upload}[command]
    parser = Parser(f"pronk {command}", description=handler.__doc__)
    parser.add_argument("--uri", help="the MLflow store (default: MLFLOW_TRACKING_URI, or mlflow.db here)")
    with tempfile.TemporaryDirectory() as scratch:
        return handler(parser, arguments, Path(scratch))


def _whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def _positive(text: str) -> int:
    return _whole(text, 1)


def _find(run: str, uri: str | None, scratch: Path) -> Folder:
    """A folder, or an MLflow run's: its own if that is still here, or else its artifacts."""
    if Path(run).exists() or not re.fullmatch(r"[0-9a-f]{32}", run):
        return Folder.open(run)
    from pronk.tracking.download import fetch

    return fetch(run, store.locate(uri), scratch)


def _policy_arguments(parser: Parser) -> None:
    parser.add_argument("run", help="a run's folder, or an MLflow run id")
    parser.add_argument("--checkpoint", choices=("last", "best"), default="last")


def _eval(parser: Parser, arguments: list[str], scratch: Path) -> int:
    """Play a trained policy greedily, and print its return."""
    _policy_arguments(parser)
    parser.add_argument("--episodes", type=_positive, help="default: the run's eval.episodes")
    parser.add_argument("--seed", type=_whole, help="default: the run's seed")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also record one episode, as .mp4 or .gif")
    options = parser.parse_args(arguments)
    from pronk.runs.playback import Playback

    playback = Playback(_find(options.run, options.uri, scratch), options.checkpoint, options.seed)
    if options.video:
        print(f"Wrote {playback.record(options.video)} frames to {options.video}")
    played = playback.evaluate(options.episodes)
    capped = f", {played.capped} cut short at eval.max_steps" * bool(played.capped)
    for name, returns in played.returns.items():
        spread = f"min {number(min(returns))}, max {number(max(returns))}"
        print(f"{name + ': ' if len(played.returns) > 1 else ''}return {number(played.return_mean([name]))} ({spread})")
    print(f"over {len(played.lengths)} episodes of mean length {number(played.length_mean)}{capped}")
    return 0


def _export(parser: Parser, arguments: list[str], scratch: Path) -> int:
    """Write a trained policy as an ONNX model, from raw observations to legal actions."""
    _policy_arguments(parser)
    parser.add_argument("--onnx", type=Path, metavar="FILE", required=True)
    parser.add_argument("--policy", help="which policy, if the run has several")
    options = parser.parse_args(arguments)
    from pronk.policy.export import export_onnx
    from pronk.policy.saved import load_policy

    folder = _find(options.run, options.uri, scratch)
    inputs, outputs = export_onnx(load_policy(folder.path, options.checkpoint, options.policy), options.onnx)
    print(f"Wrote {options.onnx}: {', '.join(inputs)} -> {', '.join(outputs)}")
    return 0


def _compare(parser: Parser, arguments: list[str], scratch: Path) -> int:
    """Compare runs and sweeps, grouped over seeds by what differs."""
    parser.add_argument("runs", nargs="+", help="folders of runs or sweeps, or their MLflow run ids")
    parser.add_argument("--target", type=float, help="the return to time (default: the env's reward threshold)")
    parser.add_argument("--out", type=Path, default=Path("outputs/comparison"), help="default: %(default)s")
    options = parser.parse_args(arguments)
    from pronk.sweeps.compare import compare

    found = [_find(run, options.uri, scratch) for run in options.runs]
    runs = list(dict.fromkeys(job for one in found for job in (one.jobs if one.is_sweep else [one])))
    if not runs:
        raise Refused("There is no run to compare.")
    if options.out.exists() and not options.out.is_dir():
        raise Refused(f"--out {options.out} is not a folder.")
    print(compare(runs, options.out.resolve(), options.target, "Comparison"))
    return 0


def _upload(parser: Parser, arguments: list[str], _scratch: Path) -> int:
    """Send MLflow what it lacks of runs or sweeps: after an outage or a SIGKILL, or with tracking off."""
    parser.add_argument("runs", nargs="+", help="folders of runs or sweeps")
    options = parser.parse_args(arguments)
    from pronk.tracking.mirror import upload

    complete = True
    for given in map(Folder.open, options.runs):
        with given.locked():
            for folder in [given, *(given.jobs if given.is_sweep else [])]:
                link = upload(folder, options.uri)
                print(f"{folder.manifest['name']}: {link or 'not sent'}")
                complete &= bool(link)
    return int(not complete)


def _ui(parser: Parser, arguments: list[str], _scratch: Path) -> int:
    """Serve the MLflow UI on loopback, until interrupted."""
    parser.add_argument("--port", type=_positive, default=store.UI_PORT)
    options = parser.parse_args(arguments)
    uri = store.locate(options.uri)
    if uri.startswith(("http://", "https://")):
        raise Refused(f"{uri} is a tracking server, which has a UI of its own. Open it in a browser.")
    if (path := store.sqlite_path(uri)) and not path.exists():
        raise Refused(f"There is no {path} yet. Run a job from this folder first, or give --uri.")
    try:
        socket.create_server(("127.0.0.1", options.port)).close()
    except (OSError, OverflowError) as error:
        raise Refused(f"Port {options.port} cannot be opened: {error}. Give --port.") from error
    print(
        f"{redact(uri)} at http://127.0.0.1:{options.port}/#/experiments?workflowType=machine_learning",
        flush=True,
    )
    # One worker and no job runner take 0.4 GB, where MLflow's defaults take 2.5.
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(options.port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *command], os.environ | variables | {"MLFLOW_BACKEND_STORE_URI": uri})
