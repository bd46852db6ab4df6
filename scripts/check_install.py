"""Checks that npu-dse works where a user would install it.

Builds the wheel, then installs it and the last commit's git+file URL, each in a new environment outside the checkout.
With the installed packages read-only, `dse init` and `dse run` must finish a study, in a folder that has a
`simulator.py` and a `compiler/` of the user's. Needs only Python, pip and git.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGES = ("compiler", "dse", "simulator")
TRIALS = 8
# With these, the run would find the checkout, or a server of the developer's.
UNWANTED_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "MLFLOW_TRACKING_URI", "RAY_ADDRESS")

CHECK_RESULTS = f"""
import pyarrow.parquet, dse
trials = pyarrow.parquet.read_table("study/trials.parquet").to_pydict()
assert len(trials["trial"]) == {TRIALS}, trials
assert any(latency and latency > 0 for latency in trials["latency_s"]), trials
dse.Hardware.load("study/best.yaml")
"""


class CheckError(Exception):
    pass


def run(*command: str | Path, folder: Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name not in UNWANTED_VARIABLES}
    environment["DSE_CACHE_DIR"] = str(folder / "cache")  # Empty, as on a first run.
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if check and result.returncode:
        raise CheckError(
            f"{' '.join(map(str, command))} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


def build_wheel(folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT, folder=folder)
    return next(folder.glob("*.whl"))


def install(source: str, folder: Path, reuse_packages: bool) -> list[Path]:
    """Installs into a new environment, and gives the folders of the installed packages."""
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", *(["--no-deps"] if reuse_packages else []), source, folder=folder)
    site = Path(
        run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", folder=folder).stdout.strip()
    )
    if reuse_packages:  # Python does not follow the .pth files of a folder added so, such as an editable install's.
        (site / "reused.pth").write_text("".join(f"{sysconfig.get_path(kind)}\n" for kind in ("purelib", "platlib")))
    else:
        run(python, "-m", "pip", "check", folder=folder)
    for package in PACKAGES:
        found = run(python, "-c", f"import {package}; print({package}.__file__)", folder=folder).stdout.strip()
        if not Path(found).is_relative_to(site):
            raise CheckError(f"{package} is imported from {found}, not from the new environment")
    return [site / package for package in PACKAGES]


def make_read_only(packages: list[Path], folder: Path) -> list[str]:
    """Gives the start of a command that cannot write to the packages, having seen a write fail."""
    for package in packages:
        for path in (package, *package.rglob("*")):
            path.chmod(path.stat().st_mode & ~0o222)
    prefix = []
    if os.geteuid() == 0:  # Root ignores permissions, unless it gives up the capability to.
        if not shutil.which("setpriv"):
            raise CheckError("as root, a read-only folder needs setpriv; install util-linux, or run as another user")
        prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    run(*prefix, "touch", folder / "writable", folder=folder)
    for package in packages:
        if run(*prefix, "touch", package / "written", folder=folder, check=False).returncode == 0:
            raise CheckError(f"{package} could not be made read-only")
    return prefix


def check(source: str, folder: Path, reuse_packages: bool) -> None:
    folder.mkdir()
    prefix = make_read_only(install(source, folder, reuse_packages), folder)
    programs = folder / "venv" / "bin"
    (folder / "compiler").mkdir()
    for users_file in ("simulator.py", "compiler/__init__.py"):
        (folder / users_file).write_text(f"raise SystemExit('{users_file} was run in place of our package')")
    if "quickstart" not in run(*prefix, programs / "dse", "list", folder=folder).stdout:
        raise CheckError("the shipped experiments are missing from the installation")
    run(*prefix, programs / "dse", "init", folder=folder)
    run(*prefix, programs / "dse", "run", "experiment.yaml", "--out", "study", f"--trials={TRIALS}", folder=folder)
    run(programs / "python", "-c", CHECK_RESULTS, folder=folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reuse-packages",
        action="store_true",
        help="take torch and the other dependencies from this environment; quick, but their list goes unchecked",
    )
    reuse_packages = parser.parse_args().reuse_packages
    try:
        with tempfile.TemporaryDirectory(prefix="npu-dse-") as name:
            wheel = build_wheel(Path(name))
            sources = {"wheel": str(wheel), "git": f"git+{CHECKOUT.as_uri()}"}
            for way, source in sources.items():
                print(f"{way}: installing {source}", flush=True)
                start = time.monotonic()
                with tempfile.TemporaryDirectory(dir=name) as folder:  # One at a time: each takes gigabytes.
                    check(source, Path(folder).resolve() / way, reuse_packages)
                print(f"{way}: {TRIALS} trials ran from read-only packages ({time.monotonic() - start:.0f} s)")
    except CheckError as error:
        print(f"failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
