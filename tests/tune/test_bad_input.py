import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tune.networks import Network, classifier, classifier_feed, onnx

SHAPE = ("--shape", "image=2x3x16x16")


@pytest.fixture(autouse=True)
def files(tune):
    onnx.save(classifier(), "model.onnx")
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:900])
    Path("empty.onnx").touch()
    onnx.save(classifier(), "apart.onnx", save_as_external_data=True, location="apart.data")
    Path("apart.data").unlink()
    np.savez("partial.npz", image=classifier_feed()["image"])
    np.savez("floats.npz", image=classifier_feed()["image"], camera=np.ones(2))
    np.savez("outside.npz", image=classifier_feed()["image"], camera=np.array([1, 99]))
    net = Network()
    onnx.save(net.model(net.op("Identity", net.input("words", [1], onnx.TensorProto.STRING))), "words.onnx")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["cut.onnx"], "Export or download it again"),
        (["empty.onnx"], "is not an ONNX model"),
        (["apart.onnx"], "keep them beside it"),
        (["words.onnx"], "'words' is not a tensor of numbers"),
        (["model.onnx"], "--shape image=Nx3xNxN"),
        (["model.onnx", "--shape", "picture=1x3"], "Its inputs are: image, camera"),
        (["model.onnx", "--shape", "image=1x4x8x8"], "cannot be 1x4x8x8"),
        (["model.onnx", "--shape", "image=1,3"], "should look like"),
        (["model.onnx", "--inputs", "cut.onnx"], "numpy.savez"),
        (["model.onnx", "--inputs", "partial.npz"], "has no array 'camera'"),
        (["model.onnx", "--inputs", "floats.npz"], "needs int64"),
        (["model.onnx", "--inputs", "outside.npz"], "ONNX Runtime cannot run model.onnx"),
        (["model.onnx", *SHAPE, "--runtimes", "tensorrt"], "not one of"),
        (["model.onnx", *SHAPE, "--budget", "nan"], "finite"),
        (["model.onnx", *SHAPE, "--rpc", "127.0.0.1:9190"], "go together"),
        (["model.onnx", *SHAPE, "--json", "nowhere/results.json"], "--json chooses the place"),
        (["model.onnx", *SHAPE, "--out", "."], "files that speedwell did not write"),
    ],
)
def test_bad_input_says_what_to_do_and_leaves_nothing(tune, arguments, advice):
    before = sorted(Path().rglob("*"))
    result = tune(*arguments)
    assert result.exit_code != 0
    assert advice in result.output
    assert sorted(Path().rglob("*")) == before


def test_help_and_load_import_no_runtime():
    code = (
        "import sys, speedwell.commands.tune; assert 'numpy' not in sys.modules; speedwell.load;"
        "assert not {'onnx', 'onnxruntime', 'openvino', 'tvm', 'rich'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
