"""Run programs from Debian's unstable suite without installing them on the system.

A package and its dependencies are unpacked into the cache, and run with their own C library.
"""

import shlex
import shutil
import subprocess
from pathlib import Path

from e2e.components import CACHE, create_output_directory

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def install_unstable_program(program: str, package: str) -> Path:
    """Return the path of a launcher for `program`, unpacking `package` on first use."""
    root = unpack_package(package)
    if not (launcher := root / program).exists():
        (loader,) = root.glob("usr/lib/*-linux-gnu/ld-linux*")
        library_path = ":".join(map(str, [loader.parent, *loader.parent.glob("*/")]))
        argv = [loader, "--library-path", library_path, root / "usr/bin" / program]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
        launcher.chmod(0o755)
    return launcher


def unpack_package(package: str) -> Path:
    """Return the directory that holds the files of `package` and of its dependencies."""
    root = CACHE / "debian-unstable" / package
    if not root.exists():
        directory = create_output_directory(f"debian-unstable/{package}.partial")
        for archive in _download_archives(package, directory):
            subprocess.run(["dpkg-deb", "--extract", archive, directory / "root"], check=True)
        (directory / "root").rename(root)
        shutil.rmtree(directory)
    return root


def _download_archives(package: str, directory: Path) -> list[Path]:
    """Download from the system's Debian mirror, with all of apt's state in `directory`."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirror = subprocess.check_output(query, text=True).split()[0]
    (directory / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} unstable main\n")
    (directory / "status").touch()
    for name in "sources.list.d", "lists/partial", "archives/partial":
        (directory / name).mkdir(parents=True)
    options = {
        "Dir::Etc::SourceList": directory / "sources.list",
        "Dir::Etc::SourceParts": directory / "sources.list.d",
        "Dir::State::Status": directory / "status",
        "Dir::State::Lists": directory / "lists",
        "Dir::Cache": directory,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run(
        [*apt, "install", "--download-only", "--no-install-recommends", package], check=True
    )
    return list(directory.glob("archives/*.deb"))
