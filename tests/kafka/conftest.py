"""Clusters for the tests with Kafka's real clients. `cargo build` has made the command."""

import itertools
import os
import tempfile

import pytest
from support import BUILT, Cluster

NAMES = (f"topic-{number}" for number in itertools.count())

for variable in ["TAILRACE_CA", "TAILRACE_TOKEN"]:
    os.environ.pop(variable, None)


@pytest.fixture(scope="session")
def cluster():
    with tempfile.TemporaryDirectory(dir=BUILT) as directory, Cluster(directory, has_kafka=True) as cluster:
        yield cluster


@pytest.fixture
def own_cluster():
    """Makes one that is not started yet."""
    with tempfile.TemporaryDirectory(dir=BUILT) as directory:
        yield lambda **settings: Cluster(tempfile.mkdtemp(dir=directory), has_kafka=True, **settings)


@pytest.fixture
def topic():
    return next(NAMES)
