"""Our schedules compute what ONNX Runtime computes, at awkward sizes and whatever the search chooses."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest
from tune.networks import Network, assert_agrees

from speedwell.tune.runtimes import configure_tvm_threads

tvm = pytest.importorskip("tvm")

from speedwell.tune.autotune import graph, proposals, rules, search, target, winograd  # noqa: E402

DRAWS = int(os.environ.get("SPEEDWELL_RULE_DRAWS", "1"))


def convolution(shape, fan_out, size, **attributes):
    net = Network()
    x = net.conv(net.input("x", shape), shape[1], fan_out, size, **attributes)
    return net.model(net.op("Relu", x) if attributes.get("bias", True) else x)


def gated_residual():
    net = Network()
    x = net.conv(net.input("x", [1, 16, 8, 8]), 16, 16, 1)
    x = net.op("Add", x, net.conv(x, 16, 16, 3))
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), 16, 16, 1))
    return net.model(net.op("Mul", x, gate))


def decoder():
    net = Network()
    x = net.conv(net.input("x", [1, 8, 6, 6]), 8, 16, 3)
    wider = net.op("ConvTranspose", x, net.random(16, 4, 2, 2), strides=[2, 2])
    resized = net.op("Resize", x, "", net.constant(np.float32([1, 1, 2, 2])), mode="linear")
    return net.model(net.op("Softmax", net.conv(net.op("Concat", wider, resized, axis=1), 20, 3, 1), axis=1))


def dense(*shape):
    net = Network()
    return net.model(net.op("Add", net.op("MatMul", net.input("x", shape), net.random(shape[-1], 37)), net.random(37)))


MODELS = {
    "picture": lambda: convolution([1, 3, 33, 37], 24, 7, strides=[2, 2]),
    "prime sizes": lambda: convolution([2, 7, 5, 17], 67, 3),
    "one channel": lambda: convolution([1, 1, 9, 9], 1, 3, bias=False),
    "dilated, uneven pads": lambda: convolution([1, 5, 12, 11], 6, 3, dilations=[2, 3], pads=[0, 1, 2, 3]),
    "strided 1x1": lambda: convolution([1, 48, 14, 14], 64, 1, strides=[2, 1]),
    "depthwise": lambda: convolution([1, 24, 12, 12], 24, 3, group=24, strides=[2, 2]),
    "prime depthwise": lambda: convolution([2, 19, 7, 23], 19, 5, group=19),
    "depthwise multiplier": lambda: convolution([1, 6, 8, 8], 12, 3, group=6),
    "grouped": lambda: convolution([1, 12, 8, 8], 60, 3, group=3),
    "winograd": lambda: convolution([1, 32, 24, 32], 32, 3),
    "ragged winograd": lambda: convolution([2, 32, 27, 67], 35, 3, pads=[0, 1, 0, 0], bias=False),
    "gated residual": gated_residual,
    "decoder": decoder,
    "dense": lambda: dense(17, 20),
    "stacked dense": lambda: dense(2, 6, 20),
}


@pytest.mark.parametrize("name", MODELS)
def test_schedules_keep_the_result(name):
    configure_tvm_threads(2)
    model, generator = MODELS[name](), random.Random(name)
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    # The best guess for this CPU, then random choices with the vectors of AVX-512, AVX2 or NEON.
    native = target.this_processor(2, "cpu")
    for draw in range(1 + DRAWS):
        lanes, registers = generator.choice([(16, 32), (8, 16), (4, 32)])
        processor = replace(native, lanes=lanes, registers=registers) if draw else native
        module = graph.fuse(graph.channels_last(graph.import_model(model), processor), processor)
        seen = set()
        for variable, function in module.functions_items():
            if isinstance(function, tvm.tirx.PrimFunc) and search.work(task := tvm.IRModule({"main": function})):
                ours = proposals.sources(variable.name_hint, task, processor, {})[0]
                sch = ours.propose(proposals.vary([], generator) if draw else [])
                module[variable] = sch.mod["main"]
                seen |= set(rules.blocks(sch))
        assert rules.CONVOLUTION + "_update" in seen
        assert (winograd.PATCHES in seen) == ("winograd" in name)
        machine = tvm.relax.VirtualMachine(tvm.compile(module, processor.target), tvm.cpu())
        assert_agrees([machine["main"](tvm.runtime.tensor(x)).numpy()], model, {"x": x})
