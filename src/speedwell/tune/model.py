"""Reads the user's model, settles its input shapes, and makes the inputs that it is checked on."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from speedwell.errors import UserError
from speedwell.tune.runtimes import Feed, Tensor

SAMPLES = 3
LARGEST_SINGLE_FILE = 2**30  # Protocol buffers stop at 2 GiB.


def read_model(path: Path) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception:  # The parser's errors belong to protobuf, which is onnx's business.
        model = None
    if model is None or not model.graph.output:
        raise UserError(f"{path} is not an ONNX model, or is cut short. Export or download it again.")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise UserError(f"Cannot read the external weights of {path}; keep them beside it. {error}") from None
    for value in (*model.graph.input, *model.graph.output):
        if not value.type.HasField("tensor_type") or element_type(value).kind not in "biuf":
            raise UserError(f"{value.name!r} is not a tensor of numbers. Export the model with such tensors only.")
    return model


def save_model(model: Any, path: Path) -> None:
    large = sum(len(weights.raw_data) for weights in model.graph.initializer) > LARGEST_SINGLE_FILE
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}.data")


def element_type(value: Any) -> np.dtype[Any]:
    code = value.type.tensor_type.elem_type
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code) if code else object)


def graph_inputs(model: Any) -> list[Any]:
    """Some exporters list the weights as inputs too."""
    weights = {initializer.name for initializer in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def declared_shape(value: Any) -> list[int | str] | None:
    """Sizes, with a name or "?" for each dynamic one. None when even the rank is open."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value if size.dim_value > 0 else size.dim_param or "?" for size in value.type.tensor_type.shape.dim
    ]


def spell(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def settle_inputs(model: Any, shapes: Mapping[str, Sequence[int]]) -> list[Tensor]:
    """A named dimension that is given for one input holds for the others too."""
    values = {value.name: value for value in graph_inputs(model)}
    declared = {name: declared_shape(value) for name, value in values.items()}
    named: dict[int | str, int] = {}
    for name, shape in shapes.items():
        if name not in values:
            raise UserError(f"The model has no input {name!r}. Its inputs are: {', '.join(values)}.")
        if (wanted := declared[name]) is None:
            continue
        pairs = list(zip(wanted, shape, strict=False))
        if len(wanted) != len(shape) or any(isinstance(want, int) and want != size for want, size in pairs):
            raise UserError(
                f"Input {name!r} is {spell(wanted)} in the model, so it cannot be {spell(shape)}. "
                "Give a shape that fits, or export the model again with dynamic axes."
            )
        named.update((want, size) for want, size in pairs if isinstance(want, str) and want != "?")

    tensors = []
    for name, value in values.items():
        wanted = declared[name]
        sizes = shapes.get(name, ["?"] if wanted is None else [named.get(size, size) for size in wanted])
        if any(isinstance(size, str) for size in sizes):
            example = spell([size if isinstance(size, int) else "N" for size in sizes])
            raise UserError(
                f"Input {name!r} has a dynamic shape ({spell(sizes)}). Pass --shape {name}={example} with a number "
                "for each N, or real inputs with --inputs FILE.npz."
            )
        tensors.append(Tensor(name, element_type(value).name, [int(size) for size in sizes]))
    return tensors


def pin_inputs(model: Any, inputs: Sequence[Tensor]) -> None:
    """Make the model's input shapes static, so that its shape arithmetic folds away."""
    del model.graph.input[:]
    model.ir_version = max(model.ir_version, 4)  # Earlier versions need the weights among the inputs.
    for tensor in inputs:
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, code, tensor.shape))


def read_arrays(path: Path) -> Feed:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise UserError(f"Cannot read arrays from {path}. Write it with numpy.savez(path, NAME=array).") from None


def conform(arrays: Feed, inputs: Sequence[Tensor], path: Path) -> Feed:
    for tensor in inputs:
        if (array := arrays.get(tensor.name)) is None:
            raise UserError(f"{path} has no array {tensor.name!r}. It needs one for each of the model's inputs.")
        if list(array.shape) != tensor.shape or not np.can_cast(array.dtype, tensor.dtype, "same_kind"):
            raise UserError(
                f"{tensor.name!r} in {path} is {array.dtype} {spell(array.shape)}, "
                f"but this run needs {tensor.dtype} {spell(tensor.shape)}."
            )
    return {tensor.name: arrays[tensor.name].astype(tensor.dtype, order="C") for tensor in inputs}


def samples(inputs: Sequence[Tensor], given: Sequence[Feed]) -> list[Feed]:
    """The user's inputs, made up to several by varying the first; or else seeded random ones."""
    generator = np.random.default_rng(0)
    # Integers beside floats are often sizes or axes, whose order matters.
    only_integers = all(np.dtype(tensor.dtype).kind != "f" for tensor in inputs)

    def draw(tensor: Tensor, number: int) -> NDArray[Any]:
        floating = np.dtype(tensor.dtype).kind == "f"
        values: Any
        if given:
            values = given[0][tensor.name]
            if floating:
                values = values * generator.uniform(0.5, 1, tensor.shape)
            elif tensor.shape and only_integers:
                values = np.roll(values, number, axis=-1)  # the same tokens or indices, in other places
        elif not floating:
            values = generator.integers(0, 2, tensor.shape)  # valid as an index, a token, a mask or a flag
        elif number % 2:
            values = generator.standard_normal(tensor.shape)
        else:
            values = generator.random(tensor.shape)
        return np.asarray(values, tensor.dtype)

    made = [{tensor.name: draw(tensor, number) for tensor in inputs} for number in range(len(given), SAMPLES)]
    return [*given, *made]
