from importlib.util import find_spec

import pytest

from speedwell.tune.runtimes import switch_off_telemetry

switch_off_telemetry()


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    from click.testing import CliRunner

    from speedwell.cli import main

    if not (find_spec("onnx") and find_spec("onnxruntime")):
        pytest.skip("needs the onnx extra")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        arguments = ["tune", "--threads", "1", "--records", "records", *map(str, arguments)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run
