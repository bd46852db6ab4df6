"""Runs a study on the Ray cluster that this machine belongs to. It takes the arguments of `dse run`.

ray submit experiments/cluster/local.yaml experiments/run_sweep.py experiments/quickstart.yaml
"""

import sys

from dse.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["run", "--address", "auto", *sys.argv[1:]]))
