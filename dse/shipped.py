"""The experiments and search spaces that come with the package."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    """`experiments` or `search_spaces`: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name
