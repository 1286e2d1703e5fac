"""Clusters for the tests of Python and C. `cargo build --workspace` has made the command and the libraries.

With TAILRACE_INSTALLED set, the tests use the package that is installed instead.
"""

import itertools
import os
import shutil
import sys
import tempfile

import pytest
from support import BUILT, ROOT, Cluster

if "TAILRACE_INSTALLED" not in os.environ:
    STAGED = BUILT / "python"
    shutil.rmtree(STAGED, ignore_errors=True)
    shutil.copytree(ROOT / "client/python/tailrace", STAGED / "tailrace")
    (STAGED / "tailrace/_native.abi3.so").symlink_to(BUILT / "lib_native.so")
    sys.path.insert(0, str(STAGED))
    os.environ["PYTHONPATH"] = str(STAGED)

NAMES = (f"name-{number}" for number in itertools.count())


@pytest.fixture(scope="session", autouse=True)
def cluster():
    for variable in ["TAILRACE_CA", "TAILRACE_TOKEN"]:
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory(dir=BUILT) as directory, Cluster(directory) as cluster:
        os.environ["TAILRACE_CLUSTER"] = cluster.address
        yield cluster


@pytest.fixture
def own_cluster():
    """One that is not started yet."""
    with tempfile.TemporaryDirectory(dir=BUILT) as directory:
        yield lambda **settings: Cluster(directory, **settings)


@pytest.fixture(params=["ring", "tcp"])
def client(request):
    import tailrace

    with tailrace.connect(transport=request.param, timeout=60) as client:
        yield client


@pytest.fixture
def name():
    return next(NAMES)
