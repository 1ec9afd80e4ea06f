"""pronk works once installed, away from its checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, Store, child_environment

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_an_empty_folder(source):
    def run(*command, cwd=None):
        subprocess.run(command, check=True, cwd=cwd, env=child_environment(PYTHONPATH=""))

    package = f"git+{ROOT.as_uri()}"  # the last commit
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # by way of the sdist
        (package,) = Path("dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    Path("empty").mkdir()
    run(Path("venv/bin/pronk").absolute(), "algo=impala", "+sweep", cwd="empty")
    run(Path("venv/bin/pronk").absolute(), "+experiment=cartpole_ppo", "--cfg", cwd="empty")
    client = Store(f"sqlite:///{Path('empty/mlflow.db').resolve()}").client
    runs = client.search_runs([client.get_experiment_by_name("pronk").experiment_id])
    assert [one.info.status for one in runs] == ["FINISHED"] * 13
