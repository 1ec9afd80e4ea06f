"""The peers, each in a virtual environment of its own, which is made on first use. RLtools needs g++."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from common import ROOT

TORCH = f"torch=={metadata.version('torch').partition('+')[0]}"
PACKAGES = {  # by the first word of a script's name
    "cleanrl": [TORCH, "envpool==1.2.5"],
    "contrib": [TORCH, "sb3-contrib==2.9.2"],
    "samplefactory": [TORCH, "sample-factory==2.1.1", "envpool==0.8.4"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "rltools": ["rltools[mkl]==2.2.1", f"gymnasium=={metadata.version('gymnasium')}"],
}


def installed(name: str) -> Path:
    home = ROOT / f".venv-{name}"
    if not (home / ".ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES[name]], check=True)
        (home / ".ready").touch()
    return home


class Peer:
    """A process that compiles its trainer, and then trains for as many seconds as it is asked to.

    It prints `ANSWER` and the seconds that compiling took, and then `ANSWER` and its speed for each request.
    """

    def __init__(self, script: str, *arguments: int | str, **variables: str) -> None:
        home = installed(script.partition("_")[0])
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
