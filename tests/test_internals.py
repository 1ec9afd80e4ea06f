"""After an upgrade of a library, these say at once whether what pronk uses of its insides is still there."""

import ast
import inspect
import re
import sys
import tomllib

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch

from helpers import ROOT, needs_rllib, train
from pronk import Refused
from pronk.internals import hydra, mlflow, ray
from pronk.internals import numba as of_numba
from pronk.internals import numpy as of_numpy
from pronk.internals import torch as of_torch
from pronk.internals.gymnasium import OWN_GENERATOR

LIBRARIES = {
    "gymnasium": "gymnasium",
    "hydra": "hydra-core",
    "mlflow": "mlflow",
    "numba": "numba",
    "numpy": "numpy",
    "ray": "ray",
    "rllib": "ray",
    "torch": "torch",
}
PRIVATE_MODULE = r"\._(?!_)|^numba\.core(?!\.event$)|^mlflow\.(store|utils)|^ray\.scripts"
OF_PYTHON_OR_NUMPY = {"_replace", "_make", "_asdict", "_fields", "_getframe", "_exit", "_implementation"}
FOR_SUBCLASSES = {"_normalize_file_name", "_get_header_dict"}  # as in Hydra's own example of a plugin


def test_no_other_file_reaches_into_a_library():
    files = [file for file in ROOT.glob("platform/pronk/**/*.py") if file.parent.name != "internals"]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {f"{n.module}.{one.name}" for n in nodes if isinstance(n, ast.ImportFrom) for one in n.names}
    imported |= {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
    assert not [name for name in imported if re.search(PRIVATE_MODULE, name)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name)}
    used = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-zA-Z]", node.attr)]
    own |= {node.attr for node in used if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    others = {node.attr for node in used} - own - OF_PYTHON_OR_NUMPY - FOR_SUBCLASSES
    assert not others


def test_each_has_an_upper_bound():
    assert {file.stem for file in ROOT.glob("platform/pronk/internals/[a-z]*.py")} == {*LIBRARIES, "multiprocessing"}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {one.partition(">=")[0] for one in listed if ",<" in one} >= {*LIBRARIES.values()}


def test_torch():
    seen = []

    class Watching(of_torch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.append((operation.__name__, of_torch.schema_of(operation).is_mutable))
            return operation(*args, **(kwargs or {}))

    one = torch.ones(4)
    with Watching(), of_torch.without_function_modes():
        one.add_(one)
    assert seen == [("add_.Tensor", True)]
    assert of_torch.storage_of(one[1:]) == of_torch.identity_of(one.untyped_storage()) != of_torch.storage_of(one + 1)
    assert of_torch.tree_leaves({"a": [one, 2]})[1] == 2


def test_numba():
    import ctypes

    doubled = numba.njit("int64(int64)")(lambda x: 2 * x)
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(of_numba.c_address(doubled))(5) == 10
    assert isinstance(of_numba.cpu_features(), str)


def test_gymnasium():
    for owner in (gym.Env(), gym.spaces.Discrete(2)):
        assert getattr(owner, OWN_GENERATOR) is None
        assert owner.np_random is getattr(owner, OWN_GENERATOR)


def test_numpy():
    import ctypes

    state = np.random.RandomState(0)
    draw = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(of_numpy.function_address("random_standard_uniform"))
    assert draw(of_numpy.address_of(of_numpy.bit_generator_of(state))) == np.random.RandomState(0).rand()


def test_hydra():
    from hydra.core.config_store import ConfigStore

    ConfigStore.instance().store("of_the_test", {"defaults": [{"of_the_test": "one"}]})
    ConfigStore.instance().store("one", {"size": 1}, group="of_the_test")
    loader = hydra.Loader([])
    files, options = loader.defaults("of_the_test.yaml", [])
    assert (loader.merged(files), options) == ({"of_the_test": {"size": 1}}, {"of_the_test": "one"})


def test_mlflow():
    assert mlflow.migrations().get_current_head()
    mlflow.disconnect("sqlite:///none.db")
    mlflow.forget_artifact_place("none")


def test_ray():
    """Each would raise if what it replaces had gone. `tests/processes/` shows that nothing outside is contacted."""
    from ray._private import node, services

    before = services.start_ray_process
    with ray.without_api_server(loopback=True), ray.without_sigterm_handler(), ray.embedded(list):
        assert node.Node.start_api_server() is None and services.start_ray_process is not before
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)


def test_without_its_extra_rllib_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "ormsgpack", None)
    with pytest.raises(Refused, match="needs the rllib extra"):
        train("engine=rllib", "algo=ppo")


@needs_rllib
@pytest.mark.filterwarnings("ignore")
def test_rllib():
    from ray.rllib.core.learner import Learner

    assert "self._make_batch_if_necessary(training_data=" in inspect.getsource(Learner)
