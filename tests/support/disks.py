"""Disks that reject writes."""

import os
import resource
from contextlib import contextmanager

import pytest


@contextmanager
def simulate_full_disk(max_file_bytes=0):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@contextmanager
def simulate_read_only_disk(directory):
    modes = {path: path.stat().st_mode for path in [directory, *directory.iterdir()]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        if os.access(directory, os.W_OK):
            pytest.skip("file modes do not restrict this user")
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
