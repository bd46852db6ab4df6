"""Wall time of whole commands: the first after install, and those that follow."""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def wall_s(words: list[str], folder: str) -> float:
    environment = os.environ | {"DSE_CACHE_DIR": f"{folder}/cache"}
    before = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dse", *words], cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - before


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for when in ("first after install", "again"):
            print(
                f"dse run quickstart, {when}: {wall_s(['run', 'quickstart', '--out', when], folder):.1f} s", flush=True
            )
        for words in (["--help"], ["simulate", "resnet18"]):
            print(f"dse {' '.join(words)}: {statistics.median(wall_s(words, folder) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
