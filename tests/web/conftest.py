"""Clusters for the tests of HTTP and the console. `cargo build` has made the command."""

import itertools
import os
import tempfile

import pytest
from support import BUILT, Cluster
from web import fill

NAMES = (f"shop/name-{number}" for number in itertools.count())

for variable in ["TAILRACE_CA", "TAILRACE_TOKEN"]:
    os.environ.pop(variable, None)


@pytest.fixture(scope="session")
def cluster():
    with tempfile.TemporaryDirectory(dir=BUILT) as directory, Cluster(directory) as cluster:
        fill(cluster)
        yield cluster


@pytest.fixture(scope="session")
def guarded():
    """All that the team `them/` has is named or filled with the word "secret"."""
    with tempfile.TemporaryDirectory(dir=BUILT) as directory, Cluster(directory, is_guarded=True) as cluster:
        fill(cluster, "them/secret", "them/secret", "them/secret", "secret", "secret")
        fill(cluster, "us/orders", "us/menu", "us/counts")
        cluster.us = cluster.run("token", "create", "us", "--rights", "admin", "--prefix", "us/").strip()
        cluster.them = cluster.run("token", "create", "secret", "--rights", "admin", "--prefix", "them/").strip()
        yield cluster


@pytest.fixture
def own_cluster():
    with tempfile.TemporaryDirectory(dir=BUILT) as directory, Cluster(directory) as cluster:
        yield cluster


@pytest.fixture
def name():
    return next(NAMES)
