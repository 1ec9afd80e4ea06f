import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from helpers import ROOT


def test_whatever_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        one for name, each in project["optional-dependencies"].items() if name not in ("all", "dev") for one in each
    ]
    declared = {re.match(r"[\w-]+", one)[0].lower() for one in project["dependencies"] + extras}
    nodes = [node for file in ROOT.glob("platform/pronk/**/*.py") for node in ast.walk(ast.parse(file.read_text()))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"pronk"}
    providers = packages_distributions()
    assert not {name for name in imported if not declared & {one.lower().replace("_", "-") for one in providers[name]}}
    assert "unittest" not in modules and "unittest.mock" not in modules
