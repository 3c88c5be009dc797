"""From an ONNX model to a TVM module of fused operators, each of which is one tuning task."""

from collections.abc import Callable
from typing import Any

import tvm
from numpy.typing import NDArray
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from speedwell.tune.autotune import convolution, winograd
from speedwell.tune.autotune.convolution import Geometry, pack, panel_width
from speedwell.tune.autotune.target import Processor

# TVM's OpPatternKind for an operator that takes the element-wise operators after it into its own loop.
FUSES_WITH_ITS_OUTPUT = 4
# A transposed convolution would follow its input to channels-last, where TVM cannot lower it.
LAYOUTS = {"relax.nn.conv2d": ["NHWC", "OIHW"], "relax.nn.conv2d_transpose": ["NCHW", "IOHW"]}


def import_model(model: Any) -> Any:
    return relax.transform.CanonicalizeBindings()(relax.transform.DecomposeOpsForInference()(from_onnx(model)))


def fuse(module: Any, processor: Processor) -> Any:
    """Lower every operator to loops, and fuse them."""
    with processor.target, tvm.transform.PassContext(opt_level=3):
        return relax.transform.DeadCodeElimination()(relax.get_pipeline("zero")(module))


def channels_last(module: Any, processor: Processor) -> Any:
    """On a CPU, lay images out channels-last and put in our convolutions."""
    if not processor.is_cpu:
        return module
    with processor.target, tvm.transform.PassContext(opt_level=3):
        module = relax.transform.ConvertLayout(LAYOUTS)(module)
        module = relax.transform.FoldConstant()(module)
        lowering = Lowering(module, processor.lanes)
        lowering.builder_.update_func(module.get_global_var("main"), lowering.visit_expr(module["main"]))
        return relax.transform.DeadCodeElimination()(lowering.builder_.get())


def is_call(expression: Any, operator: str) -> bool:
    return isinstance(expression, relax.Call) and getattr(expression.op, "name", None) == operator


def integers(values: Any) -> Any:
    return tuple(int(value) for value in values)


def constant_weights(call: Any) -> NDArray[Any] | None:
    if not isinstance(call.args[1], tvm.ir.GenericConst):
        return None
    weights: NDArray[Any] = call.args[1].value.numpy()
    return weights if weights.dtype == "float32" else None


@relax.expr_functor.mutator
class Lowering(relax.PyExprMutator):  # type: ignore[misc]
    """Replaces convolutions and matrix products that have constant float32 weights. TVM lowers the others."""

    def __init__(self, module: Any, lanes: int) -> None:
        super().__init__(module)
        self.lanes = lanes

    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        is_product = is_call(call, "relax.matmul")
        if not (is_product or is_call(call, "relax.nn.conv2d")) or (weights := constant_weights(call)) is None:
            return call
        if is_product:
            fits = weights.ndim == 2 and call.args[0].ty.ndim in (2, 3)
            return self.lower_dense(call.args[0], weights) if fits else call
        fits = (call.attrs.data_layout, call.attrs.kernel_layout) == ("NHWC", "OIHW")
        return self.lower_convolution(call, weights) if fits else call

    def lower_convolution(self, call: Any, weights: NDArray[Any]) -> Any:
        data = call.args[0]
        _, height, width, fan_in = integers(data.ty.shape)
        source: Any = self.lookup_binding(data) if isinstance(data, relax.Var) else None
        # Reading a picture's few planes where they lie is cheaper than transposing them first.
        channels_first = (
            fan_in <= 4 and is_call(source, "relax.permute_dims") and integers(source.attrs.axes or ()) == (0, 2, 3, 1)
        )
        geometry = Geometry(
            image=(height, width),
            fan_in=fan_in,
            fan_out=len(weights),
            kernel=(weights.shape[2], weights.shape[3]),
            strides=integers(call.attrs.strides),
            dilation=integers(call.attrs.dilation),
            pads=integers(call.attrs.padding),
            groups=int(call.attrs.groups),
            channels_first=channels_first,
        )
        kind = f"{'depthwise' if geometry.depthwise else 'conv'}{geometry.kernel[0]}x{geometry.kernel[1]}"
        if winograd.pays(geometry, self.lanes):
            return self.emit(kind, winograd.convolve, data, winograd.pack_transformed(weights, self.lanes), geometry)
        packed = pack(weights, panel_width(geometry, self.lanes))
        return self.emit(kind, convolution.convolve, source.args[0] if channels_first else data, packed, geometry)

    def lower_dense(self, data: Any, weights: NDArray[Any]) -> Any:
        height, width, fan_in = integers([1, *data.ty.shape][-3:])
        geometry = Geometry((height, width), fan_in, fan_out=weights.shape[1])
        packed = pack(weights.T[:, :, None, None], panel_width(geometry, self.lanes))
        return self.emit("dense", convolution.dense, data, packed, geometry)

    def emit(self, kind: str, compute: Callable[..., Any], data: Any, weights: NDArray[Any], geometry: Geometry) -> Any:
        return self.builder_.call_te(
            lambda data, weights: compute(data, weights, geometry),
            data,
            relax.const(weights),
            # TVM appends a number to a name that is taken, so the name must not end in one.
            primfunc_name_hint=f"{kind}_{geometry.fan_in}to{geometry.fan_out}ch",
            primfunc_attrs={"op_pattern": FUSES_WITH_ITS_OUTPUT},
        )
