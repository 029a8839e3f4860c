"""Copy the checkout into DIRECTORY in its installed layout, with no network, pip or build backend.

python runners/launch/install_offline.py DIRECTORY
"""

import shutil
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install_checkout(directory: Path) -> None:
    """Copy the packages that pyproject.toml maps, the tests and the runners, and write the version metadata."""
    config = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    sources = config["tool"]["setuptools"]["package-dir"] | {"tests": "tests", "runners": "runners"}
    for package, source in sources.items():
        shutil.copytree(ROOT / source, directory.joinpath(*package.split(".")), dirs_exist_ok=True)
    shutil.copy(ROOT / "pyproject.toml", directory)
    version = config["project"]["version"]
    metadata_directory = directory / f"tkgc-{version}.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: tkgc\nVersion: {version}\n", encoding="utf-8")


if __name__ == "__main__":
    install_checkout(Path(sys.argv[1]))
