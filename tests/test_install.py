"""pronk works once installed, away from its checkout."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from helpers import ROOT, Store, child_environment

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


def lowest_versions():
    """The lowest release of each dependency that `pyproject.toml` allows. `constraints.txt` has its way with torch."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [one.partition(",")[0].replace(">=", "==") for one in listed if not one.startswith("torch")]


@pytest.mark.parametrize("source", ["wheel", "git", "lowest"])
def test_the_main_job_runs_from_an_empty_folder(source):
    def run(*command, cwd=None):
        subprocess.run(command, check=True, cwd=cwd, env=child_environment(PYTHONPATH=""))

    packages = [f"git+{ROOT.as_uri()}"]  # the last commit
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # by way of the sdist
        packages = list(Path("dist").glob("*.whl"))
    if source == "lowest":
        if sys.version_info[:2] != (3, 11):
            pytest.skip("the lowest versions have builds only for the lowest Python")
        packages += lowest_versions()
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", *packages)
    Path("empty").mkdir()
    run(Path("venv/bin/pronk").absolute(), "algo=impala", "+sweep", cwd="empty")
    run(Path("venv/bin/pronk").absolute(), "+experiment=cartpole_ppo", "--cfg", cwd="empty")
    search = ["-m", "algo=dqn", "algo.lr=interval(1e-4,1e-3)", "total_steps=2000", "sweep.trials=3"]
    run(Path("venv/bin/pronk").absolute(), *search, "tracking.enabled=false", "run_dir=search", cwd="empty")
    run(Path("venv/bin/python").absolute(), "-c", "import pronk; print(pronk.compare('search').runs)", cwd="empty")
    extras = ["-m", "total_steps=2000", "hydra/launcher=submitit_local", "tracking.tensorboard=true"]
    run(Path("venv/bin/pronk").absolute(), *extras, "tracking.enabled=false", "run_dir=sent", cwd="empty")
    assert list(Path("empty/sent").glob("*/tensorboard/events*"))
    client = Store(f"sqlite:///{Path('empty/mlflow.db').resolve()}").client
    runs = client.search_runs([client.get_experiment_by_name("pronk").experiment_id])
    assert [one.info.status for one in runs] == ["FINISHED"] * 13
