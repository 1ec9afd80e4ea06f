"""Run pronk from a checkout: `python run.py algo=impala +sweep`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "platform"))
    from pronk.cli import main

    sys.exit(main())
