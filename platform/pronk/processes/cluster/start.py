"""Start or join Ray without contacting anything outside.

Even with statistics off, Ray's API server process queries cloud metadata addresses, and a cluster that
`ray.init` did not start posts one report. pronk needs neither, so it leaves that process out.
"""

import ipaddress
import logging
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from pronk.config.schema import Config
from pronk.config.sections import RaySettings
from pronk.errors import Refused
from pronk.internals import ray as internals
from pronk.system import platforms
from pronk.system.process import cores, own_python_path, variables

EMBEDDED = "pronk_embedded"  # a resource that marks a Ray which pronk started for itself
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",  # At Ray's default of 15, workers starve whenever anything else wants their core.
    # Under `uv run`, Ray would otherwise copy the launch folder, and start workers through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
LONGEST_FOLDER = 35  # bytes. Ray's sockets lie 72 further down, and a socket's path may have 107.


def address_of(settings: RaySettings) -> str | None:
    address = settings.address or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address


def is_embedded() -> bool:
    import ray

    return EMBEDDED in ray.cluster_resources()


def is_on_cluster() -> bool:
    """Return whether this process has joined a Ray that pronk did not start."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) and not is_embedded()


def uses_ray(config: Config) -> bool:
    """Return whether a job runs on Ray. Its workers alone need Ray only to reach other machines."""
    return config.needs_ray or (config.collection.on_ray and (bool(address_of(config.ray)) or is_on_cluster()))


def connect(settings: RaySettings) -> None:
    """Make sure that this process is on the right Ray. An embedded one lasts until the process ends."""
    address = address_of(settings)
    with _quiet(loopback=address is None or _is_loopback(address)) as ray, internals.without_sigterm_handler():
        if ray.is_initialized():
            if address is None:
                return
            if not is_embedded():
                _refuse_another(address, ray.get_runtime_context().gcs_address, settings.wait_seconds)
                return
            ray.shutdown()
        common = {"logging_level": logging.ERROR, "log_to_driver": True}
        if address is None:
            with variables(PYTHONPATH=own_python_path(), **_own_token()), _tied_to_this_process(), _short_sockets():
                ray.init("local", num_cpus=cores(), resources={EMBEDDED: 1}, include_dashboard=False, **common)
            return
        _wait_for(address, settings.wait_seconds)
        try:
            ray.init(address, **common)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise Refused(f"ray.address={address} cannot be joined: {error}") from error


def run_node(arguments: Sequence[str]) -> None:
    """Run `ray start --block` without outside contact. Given a loopback address, the node listens there alone."""
    loopback = any(_is_loopback(argument.rpartition("=")[2]) for argument in arguments)
    head = ["--include-dashboard=false", "--disable-usage-stats"] if "--head" in arguments else []
    with _quiet(loopback), _short_sockets():
        internals.start_node([*arguments, *head, "--block"], "pronk node")


@contextmanager
def _quiet(loopback: bool) -> Iterator[ModuleType]:
    os.environ.update(VARIABLES, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=str(int(not loopback)))
    import ray

    with internals.without_api_server(loopback):
        yield ray


def _own_token() -> dict[str, str]:
    """Return a token for an embedded Ray, unless the user has one. Ray would leave its own in the home folder."""
    given = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys() or (Path.home() / ".ray/auth_token").exists()
    return {} if given else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def _tied_to_this_process() -> AbstractContextManager[None]:
    """Make an embedded Ray's processes last exactly as long as this one, where the system can.

    In a session of their own, they miss a SIGTERM to our process group, which leaves us time to save. And Ray's
    two agents die with their parent, rather than spend minutes trying to report its death.
    """
    able = platforms.has_util_linux()

    def tied(command: list[str]) -> list[str]:
        words = (re.sub(r"^--\w+_agent_command=", rf"\g<0>{platforms.WITH_PARENT} ", word) for word in command)
        return [platforms.OWN_SESSION, *words] if able else command

    return internals.embedded(tied)


def _short_sockets() -> AbstractContextManager[None]:
    if len(os.fsencode(chosen := os.environ.get("RAY_TMPDIR", ""))) > LONGEST_FOLDER:
        raise Refused(
            f"RAY_TMPDIR={chosen} is too long for Ray's sockets. Set one of up to {LONGEST_FOLDER} characters."
        )
    too_long = not chosen and len(os.fsencode(os.environ.get("TMPDIR", ""))) > LONGEST_FOLDER
    return variables(RAY_TMPDIR="/tmp") if too_long else variables()


def _is_loopback(address: str) -> bool:
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refuse_another(address: str, joined: str, seconds: float) -> None:
    """Refuse an address that names another Ray than the one that this process has joined.

    A loopback address is one more name for this machine, so with one of those only the ports are compared.
    """
    if address in ("auto", joined):
        return
    _wait_for(address, seconds)
    parts = [urlsplit(f"//{one}") for one in (address, joined)]
    hosts = [{info[4][0] for info in socket.getaddrinfo(one.hostname, None)} for one in parts]
    same_host = hosts[0] & hosts[1] or any(ipaddress.ip_address(one).is_loopback for one in hosts[0] | hosts[1])
    if parts[0].port != parts[1].port or not same_host:
        raise Refused(f"This process is on the Ray at {joined}. Call ray.shutdown() before ray.address={address}.")


def _wait_for(address: str, seconds: float) -> None:
    """Wait until the cluster answers, or refuse the address. Ray itself would retry for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host = parts.hostname
        port = parts.port
    except ValueError:
        host = None
        port = None
    if not host or not port or parts.netloc != address:
        raise Refused(f"ray.address={address} must be HOST:PORT or auto. Launch the job on a node of the cluster.")
    deadline = time.monotonic() + seconds
    while True:
        try:
            socket.create_connection((host, port), timeout=min(seconds, 5)).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise Refused(f"No cluster answered at ray.address={address} in {seconds:g} s ({error}).") from error
            time.sleep(0.5)
