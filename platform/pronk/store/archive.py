"""A `.pt` file of CPU tensors, arrays and plain values: written atomically, and read without running pickled code."""

import io
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pronk.errors import Refused, explain_file_error
from pronk.store.files import DAMAGE, check_archive, check_format, write_bytes
from pronk.store.migrations import FORMAT, migrate_checkpoint
from pronk.system.platforms import DELETES_MAPPED

# NumPy's arrays and scalars of numbers are unpickled with these, none of which runs other code.
NUMPY: list[Any] = [bytes, np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]]
NUMPY += {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}


class Damaged(Refused):
    """A file is missing, cut short or corrupt."""


class NotStorable(Refused):
    """A value is of a type that a checkpoint cannot hold."""


def copied(tree: Any, device: str | None = None, where: str = "") -> Any:
    """Return a copy that shares nothing with the learner, and in which no view brings its whole buffer along.

    It refuses, by name, whatever `read` would not give back.
    """
    if isinstance(tree, torch.Tensor):
        return tree.detach().to(device or tree.device, copy=True, memory_format=torch.contiguous_format)
    if isinstance(tree, dict):
        return {copied(key, device, where): copied(one, device, f"{where}[{key!r}]") for key, one in tree.items()}
    for kind in (list, tuple, set):
        if isinstance(tree, kind):
            return kind(copied(one, device, f"{where}[{index}]") for index, one in enumerate(tree))
    if type(tree) is np.ndarray or isinstance(tree, np.generic):
        if tree.dtype.kind in "biufc":
            return tree.copy()
    elif tree is None or type(tree) in (bool, int, float, complex, str, bytes, slice, torch.dtype, torch.device):
        return tree
    raise NotStorable(
        f"{where} is a {type(tree).__name__}, which a checkpoint cannot hold. Give tensors, NumPy arrays of numbers "
        "and plain values, in dicts, lists and tuples."
    )


def write(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # Given the file, torch would turn a full disk into an error of its own.
    torch.save({"format": FORMAT} | copied(state, "cpu", "The checkpoint"), buffer)
    write_bytes(path, buffer.getbuffer())


def read(path: Path, mapped: bool = False) -> dict[str, Any]:
    try:
        check_archive(path)
        with torch.serialization.safe_globals(NUMPY):
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped and DELETES_MAPPED)
        version = state["format"]
    except pickle.UnpicklingError as error:
        kind = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise Refused(
            f"{path} is intact, but holds {kind[1] if kind else 'an object'}, and pronk runs no pickled code. "
            "The run's policy.pt still acts, and can start a new run by policies.load."
        ) from error
    except PermissionError as error:
        raise Refused(explain_file_error(error, path, "read")) from error
    except DAMAGE as error:
        raise Damaged(f"{path} is not a whole checkpoint ({''.join(str(error).splitlines()[:1])[:80]}).") from error
    check_format(version, path, FORMAT)
    return migrate_checkpoint(state, path)
