"""The routes against their description, by schemathesis."""

import sys
from pathlib import Path

from support import run
from web import fill, url


def test_schemathesis_finds_no_fault(own_cluster, tmp_path):
    fill(own_cluster)
    program, config = Path(sys.executable).with_name("schemathesis"), Path(__file__).with_name("schemathesis.toml")
    run(program, "--config-file", config, "run", f"{url(own_cluster)}/v1/openapi.json", cwd=tmp_path)
