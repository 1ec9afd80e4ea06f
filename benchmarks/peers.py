"""Rejax and RLtools, each in a virtual environment of its own, which is made on first use. RLtools needs g++."""

import os
import subprocess
import sys
from importlib import metadata

from common import ROOT

PACKAGES = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "rltools": ["rltools[mkl]==2.2.1", f"gymnasium=={metadata.version('gymnasium')}"],
}


class Peer:
    """A process that compiles its trainer, and then trains for as many seconds as it is asked to.

    It prints `ANSWER` and the seconds that compiling took, and then `ANSWER` and its speed for each request.
    """

    def __init__(self, script: str, *arguments: int, **variables: str) -> None:
        name = script.partition("_")[0]
        home = ROOT / f".venv-{name}"
        if not (home / ".ready").exists():
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES[name]], check=True)
            (home / ".ready").touch()
        self._process = subprocess.Popen(
            [home / "bin/python", ROOT / f"benchmarks/peer_scripts/{script}.py", *map(str, arguments)],
            env=os.environ | {"LD_LIBRARY_PATH": str(home / "lib"), "JAX_PLATFORMS": "cpu"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.compile_seconds = self._answer()

    def _answer(self) -> float:
        for line in self._process.stdout:
            if line.startswith("ANSWER"):
                return float(line.split()[1])
        raise RuntimeError(f"{self._process.args} ended with status {self._process.wait()}")

    def speed(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.communicate()
