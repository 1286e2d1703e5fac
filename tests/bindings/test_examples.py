"""The examples in Python and in C, as a user builds and runs them."""

import os
import sys
import venv

import pytest
from support import BUILT, ROOT, examples, run

PYTHON_EXAMPLES = {
    "streams": "b'ann' b'soup' [('trace', b'4bf9')]",
    "worker": "gave up b'souffle' b'it fell'",
    "table": "{'dish': 'soup', 'price': 5.5}",
    "awaited": "b'tick 2'",
}
C_PROGRAMS = {
    "examples/streams": "soup, with 1 headers",
    "examples/event_loop": "200 acknowledged and 200 received, by ring",
    "examples/worker": "souffle, at attempt 2",
    "examples/rows": "not deleted: the condition has failed",
    "examples/transfer": "0 and then 100",
    "tests/arguments": "all refused",
}
COMPILERS = {"c99": ["gcc", "-std=c99"], "c++17": ["g++", "-std=c++17", "-x", "c++"]}
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-g"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run_python_examples(python, **options):
    assert set(PYTHON_EXAMPLES) == {path.stem for path in (ROOT / "client/python/examples").glob("*.py")}
    for example, expected in PYTHON_EXAMPLES.items():
        assert expected in run(python, ROOT / f"client/python/examples/{example}.py", **options)


def test_the_python_examples_run():
    run_python_examples(sys.executable)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_they_run_after_pip_install(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("CARGO_TARGET_DIR", str(BUILT.parent))
    venv.create(tmp_path, with_pip=True)
    python, target = tmp_path / "bin/python", f"git+file://{ROOT}#subdirectory=client/python"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--wheel-dir", tmp_path, ROOT / "client/python")
        (target,) = tmp_path.glob("tailrace-*-cp310-abi3-*.whl")
    run(python, "-m", "pip", "install", target)
    run_python_examples(python, cwd=tmp_path)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run(ROOT / "client/c/install", prefix, env={**os.environ, "BUILT": str(BUILT)})
    return prefix


def build(prefix, compiler, source, program, is_static=False):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * is_static, "tailrace", env=environment)
    flags = flags.replace("-ltailrace", "-l:libtailrace.a") if is_static else f"{flags} -Wl,-rpath,{prefix}/lib"
    run(*compiler, *STRICT, *SANITIZED, source, "-o", program, *flags.split())
    return program


@pytest.mark.parametrize("language", COMPILERS)
@pytest.mark.parametrize("source", C_PROGRAMS)
def test_a_c_program_runs_clean_under_the_sanitizers(prefix, source, language, tmp_path, name):
    program = build(prefix, COMPILERS[language], ROOT / f"client/c/{source}.c", tmp_path / "program")
    assert C_PROGRAMS[source] in run(program, name)
    if "event_loop" in source:
        assert C_PROGRAMS[source] in run(program, "spin")


def test_the_docs_example_runs_with_the_static_library(prefix, tmp_path):
    (tmp_path / "example.c").write_text("".join(examples("docs/c.md", "c")))
    program = build(prefix, COMPILERS["c99"], tmp_path / "example.c", tmp_path / "program", is_static=True)
    assert "libtailrace" not in run("readelf", "--dynamic", program)
    assert "offset" in run(program)
