"""Send an object to another process along with the user's own modules, which it may refer to."""

import io
import os
import pickle
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from pronk.errors import Refused
from pronk.processes.cluster.start import is_on_cluster

MAX_BYTES = 50 * 1024 * 1024
OPENED_AT = "PRONK_SHIPPED_CODE"  # This variable lets a learner on another node pass the code on to its workers.


@dataclass(frozen=True)
class CodeArchive:
    """A pickled object, with what another process needs in order to import the user's modules."""

    payload: bytes
    folder: str
    search_path: tuple[str, ...]  # on one machine
    code: bytes  # on a cluster: a zip of the launch folder's modules

    @staticmethod
    def pack(item: Any) -> "CodeArchive":
        folder = Path.cwd()
        if not is_on_cluster():
            return CodeArchive(cloudpickle.dumps(item), str(folder), tuple(sys.path), b"")
        return CodeArchive(cloudpickle.dumps(item), str(folder), (), _zip(Path(os.environ.get(OPENED_AT, folder))))

    def open(self) -> Any:
        if Path(self.folder).is_dir():
            os.chdir(self.folder)
        # RLlib opens an archive for each env, so an entry may be there already.
        sys.path[:0] = [entry for entry in self.search_path if entry not in sys.path]
        if self.code:
            os.environ[OPENED_AT] = str(_unzip(self.code))
            sys.path.insert(0, os.environ[OPENED_AT])
        return pickle.loads(self.payload)


def _zip(folder: Path) -> bytes:
    """Zip the folder's top-level modules, and the whole of each of its packages that has been imported."""
    imported = {name.partition(".")[0] for name in list(sys.modules)} - {"pronk", "platform"}
    packages = [path for path in folder.iterdir() if path.name in imported and path.is_dir()]
    files = [*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*"))]
    files = sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise Refused(
            f"The launch folder's modules and packages take {size >> 20} MiB, and {MAX_BYTES >> 20} can be sent "
            "to other nodes. Install them on every node, and launch from another folder."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.writestr(str(file.relative_to(folder)), file.read_bytes())
    return buffer.getvalue()


def _unzip(code: bytes) -> Path:
    """Unpack the code into Ray's session folder, which is removed with Ray's other files."""
    import ray

    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir()) / context.get_session_name()
    folder = Path(tempfile.mkdtemp(prefix="pronk-", dir=session))
    zipfile.ZipFile(io.BytesIO(code)).extractall(folder)
    return folder
