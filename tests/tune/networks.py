"""Small ONNX models. Importing this module skips the test file when the onnx extra is missing."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class Network:
    def __init__(self):
        self.generator = np.random.default_rng(0)
        self.nodes, self.weights, self.inputs = [], [], []

    def input(self, name, shape, kind=onnx.TensorProto.FLOAT):
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, values):
        self.weights.append(onnx.numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape, low=-1.0):
        return self.constant(self.generator.uniform(low, 1, shape).astype(np.float32))

    def op(self, kind, *inputs, name=None, **attributes):
        self.nodes.append(onnx.helper.make_node(kind, inputs, [name or f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, fan_in, fan_out, size, group=1, bias=True, **attributes):
        weights = [self.random(fan_out, fan_in // group, size, size)] + [self.random(fan_out)] * bias
        return self.op("Conv", x, *weights, group=group, **{"pads": [size // 2] * 4, **attributes})

    def model(self, *outputs):
        values = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "test", self.inputs, values, self.weights)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def classifier():
    """Dynamic sizes, BatchNorm, two inputs of which one is an integer, and two outputs."""
    net = Network()
    x = net.conv(net.input("image", ["batch", 3, "side", "side"]), 3, 16, 3, bias=False)
    x = net.op("Relu", net.op("BatchNormalization", x, *(net.random(16, low=0.5) for _ in range(4))))
    x = net.op("MaxPool", net.conv(x, 16, 16, 3, group=16), kernel_shape=[2, 2], strides=[2, 2])
    features = net.op("Flatten", net.op("GlobalAveragePool", x))
    camera = net.op("Gather", net.random(40, 16), net.input("camera", ["batch"], onnx.TensorProto.INT64))
    scores = net.op("MatMul", net.op("Add", features, camera), net.random(16, 5), name="scores")
    return net.model(scores, net.op("ArgMax", scores, axis=1, keepdims=0, name="label"))


def classifier_feed(batch=2, side=16):
    generator = np.random.default_rng(7)
    return {
        "image": generator.standard_normal((batch, 3, side, side), np.float32),
        "camera": generator.integers(0, 40, batch),
    }


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, feed)


def assert_agrees(outputs, model, feed):
    for actual, expected in zip(outputs, reference(model, feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 * np.abs(expected).max(), strict=True)
