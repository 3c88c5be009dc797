"""The library functions and methods that change nothing: what each gives, and who may rely on that.

Only names are here, so reading the table imports no library and no rule.
"""

import sys
from collections.abc import Iterator
from typing import Any, Literal

Effect = Literal["array", "atom", "new", "view", "collect", "file", "model", "handle", "generator", "mode", "seed"]
"""What a pure call gives:

array, atom, new  a new array of numbers, an immutable value, or some other new object
view              perhaps a part of an argument
collect           a new container, which holds parts of the arguments
file              new data from the file that its first argument names
model, handle     an object of an inference library; `model` takes the model as its first argument
generator         a random generator, whose draws are fixed if its first argument is a seed
mode              a context manager that sets one of a library's switches
seed              not pure: it seeds a global generator, which is harmless only in a worker that draws nothing
"""

Use = frozenset[str]
RECIPE = Use({"recipe"})
"""A recipe may cache, move or repeat a call."""
FOLD = Use({"fold"})
"""The stager may make a call itself, if it knows every argument."""

_ARRAY_MATHS = """
abs all amax amin angle any arange argmax argmin clip column_stack concatenate count_nonzero cross diff dstack empty
empty_like eye full full_like hstack inner max mean min nan_to_num nonzero ones ones_like outer prod round sinc stack
std sum take tile trace tril triu vander var vstack where zeros zeros_like
"""
_HEAVY_MATHS = """
allclose argsort bincount corrcoef cov cumprod cumsum dot gradient isclose kron linspace logspace median nanmean
quantile roll searchsorted sort tensordot trapezoid tril_indices triu_indices unique
"""
_VIEWS = """
BoolTensor DoubleTensor FloatTensor IntTensor LongTensor Tensor array_split as_tensor asarray ascontiguousarray
atleast_1d atleast_2d broadcast_to chunk diag diagonal expand_dims flatten flip fliplr flipud from_numpy imag
meshgrid moveaxis ndarray permute ravel real reshape rot90 split squeeze swapaxes t transpose unbind unsqueeze
"""
_TORCH_MATHS = """
acos add asin atan atan2 blackman_window bmm bucketize cat cdist ceil clamp complex concat cos cosh div eq erf exp
expm1 floor gather ge gt hamming_window hann_window index_select inverse isfinite isnan le log log10 log1p log2
log_softmax logical_and logical_not logical_or logsumexp lt matmul matrix_power maximum minimum mm mul mv ne neg norm
outer pinverse polar pow reciprocal relu repeat_interleave rsqrt sigmoid sign sin sinh softmax sqrt square stft sub
tan tanh topk
"""
_NUMPY_MATHS = """
append around bartlett block flatnonzero geomspace identity indices kaiser ptp select tri vdot
"""
_NUMBER_TYPES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
EVERYTHING = "*"

_FUNCTIONS: tuple[tuple[str, Effect, Use, str], ...] = (
    ("builtins", "atom", RECIPE, "all any bool complex format isinstance range repr round"),
    ("builtins", "atom", RECIPE | FOLD, "chr float int len ord str"),
    ("builtins", "atom", FOLD, "callable hasattr"),
    ("builtins", "new", RECIPE, "abs divmod AssertionError IndexError KeyError NotImplementedError RuntimeError"),
    ("builtins", "new", RECIPE, "TypeError ValueError"),
    ("builtins", "new", RECIPE | FOLD, "pow"),
    ("builtins", "view", RECIPE, "max min sum slice"),
    ("builtins", "collect", RECIPE, "dict enumerate filter frozenset list map reversed set sorted tuple zip"),
    ("math", "atom", RECIPE | FOLD, EVERYTHING),
    ("cmath", "atom", RECIPE, EVERYTHING),
    ("itertools", "collect", RECIPE, "accumulate chain combinations pairwise permutations product"),
    ("collections", "collect", RECIPE, "Counter OrderedDict"),
    ("copy", "new", RECIPE, "deepcopy"),
    ("os", "atom", RECIPE, "fspath"),
    ("os.path", "atom", RECIPE, "basename dirname join splitext"),
    ("pathlib", "atom", RECIPE, "Path"),
    ("re", "new", RECIPE, "findall split sub"),
    ("numpy", "view", RECIPE, _VIEWS),
    ("numpy", "view", RECIPE, "einsum"),
    ("numpy", "array", RECIPE, f"{_ARRAY_MATHS} {_NUMPY_MATHS} {_NUMBER_TYPES} array copy"),
    ("numpy", "array", RECIPE, _HEAVY_MATHS),
    ("numpy", "array", RECIPE, "argwhere average blackman convolve correlate delete digitize hamming hanning"),
    ("numpy", "array", RECIPE, "histogram insert interp isin nanmax nanmedian nanmin nanstd nansum pad"),
    ("numpy", "array", RECIPE, "percentile polyfit polyval repeat unwrap"),
    ("numpy", "atom", RECIPE, "isscalar ndim shape size"),
    ("numpy", "atom", RECIPE | FOLD, "dtype finfo iinfo"),
    ("numpy", "atom", FOLD, "issubdtype result_type promote_types"),
    ("numpy", "file", RECIPE, "genfromtxt load loadtxt"),
    ("numpy.linalg", "array", RECIPE, "cond eig eigvals"),
    ("numpy.linalg", "array", RECIPE, "cholesky det eigh eigvalsh inv lstsq norm pinv qr slogdet solve svd"),
    ("numpy.linalg", "view", RECIPE, "matrix_power multi_dot"),
    ("numpy.fft", "array", RECIPE, EVERYTHING),
    ("numpy.polynomial.legendre", "array", RECIPE, "leggauss legval legvander"),
    ("numpy.polynomial.hermite", "array", RECIPE, "hermgauss"),
    ("numpy.polynomial.chebyshev", "array", RECIPE, "chebval chebvander"),
    ("scipy.linalg", "array", RECIPE, "block_diag cho_factor cho_solve cholesky circulant det eig eigh expm hankel"),
    ("scipy.linalg", "array", RECIPE, "inv logm lstsq lu lu_factor lu_solve norm pinv qr solve solve_banded"),
    ("scipy.linalg", "array", RECIPE, "solve_triangular sqrtm svd solve_continuous_are solve_discrete_are"),
    ("scipy.linalg", "array", RECIPE, "solve_discrete_lyapunov toeplitz"),
    ("scipy.fft", "array", RECIPE, "dct dst fft fft2 fftfreq idct ifft ifft2 irfft rfft rfftfreq"),
    ("scipy.special", "array", RECIPE, "comb factorial logsumexp roots_legendre softmax"),
    ("scipy.signal", "array", RECIPE, "bessel butter cheby1 cheby2 ellip filtfilt firls firwin get_window iirnotch"),
    ("scipy.signal", "array", RECIPE, "lfilter remez savgol_coeffs savgol_filter sosfilt sosfiltfilt"),
    ("scipy.signal", "array", RECIPE, "convolve convolve2d fftconvolve"),
    ("scipy.ndimage", "array", RECIPE, "zoom"),
    ("scipy.ndimage", "array", RECIPE, "convolve gaussian_filter gaussian_filter1d median_filter"),
    ("scipy.ndimage", "array", RECIPE, "uniform_filter"),
    ("scipy.spatial.distance", "array", RECIPE, "squareform"),
    ("scipy.spatial.distance", "array", RECIPE, "cdist pdist"),
    ("scipy.sparse", "view", RECIPE, "csc_array csc_matrix csr_array csr_matrix diags eye identity kron"),
    ("pandas", "new", RECIPE, "isna isnull notna"),
    ("pandas", "file", RECIPE, "read_csv"),
    ("torch", "view", RECIPE, f"{_VIEWS} einsum"),
    ("torch", "array", RECIPE, f"{_ARRAY_MATHS} {_HEAVY_MATHS} {_TORCH_MATHS} clone tensor"),
    ("torch", "atom", RECIPE, "device finfo is_tensor numel"),
    ("torch", "file", RECIPE, "load"),
    ("torch.linalg", "array", RECIPE, "cholesky det eigh eigvalsh inv lstsq matrix_exp matrix_power norm pinv qr"),
    ("torch.linalg", "array", RECIPE, "solve svd"),
    ("torch.fft", "array", RECIPE, "fft fft2 fftfreq fftshift ifft ifft2 irfft rfft rfftfreq"),
    ("torch.nn.functional", "array", RECIPE, "avg_pool1d avg_pool2d conv1d conv2d interpolate linear log_softmax"),
    ("torch.nn.functional", "array", RECIPE, "normalize max_pool1d max_pool2d one_hot pad relu softmax"),
    ("torch.nn.utils.rnn", "array", RECIPE, "pad_sequence"),
    ("torch.utils.data", "new", RECIPE, "default_collate"),
    ("onnx", "model", RECIPE, "load"),
    ("onnxruntime", "model", RECIPE, "InferenceSession"),
    ("onnxruntime", "handle", RECIPE, "SessionOptions"),
    ("openvino", "handle", RECIPE, "Core"),
    ("openvino", "model", RECIPE, "compile_model"),
    ("tvm", "handle", RECIPE, "compile cpu"),
    ("tvm.runtime", "model", RECIPE, "load_module"),
    ("tvm.relax", "handle", RECIPE, "VirtualMachine build"),
    ("tvm.target", "handle", RECIPE, "Target"),
    ("tvm.relax.frontend.onnx", "handle", RECIPE, "from_onnx"),
    ("numpy.random", "generator", RECIPE, "RandomState default_rng"),
    ("numba", "atom", RECIPE, "prange"),
    ("numpy", "mode", RECIPE, "errstate"),
    ("torch", "mode", RECIPE, "no_grad"),
    ("random", "seed", RECIPE, "seed"),
    ("numpy.random", "seed", RECIPE, "seed"),
    ("torch", "seed", RECIPE, "initial_seed manual_seed"),
)

METHODS: dict[Effect, str] = {
    "array": f"""{_ARRAY_MATHS} {_HEAVY_MATHS} {_TORCH_MATHS} clone masked_fill new_full new_ones new_tensor new_zeros
        repeat toarray""",
    "atom": """count decode dim encode endswith find format index isalpha isdigit item join lower lstrip numel rstrip
        size startswith strip tobytes upper SerializeToString""",
    "view": f"""{_VIEWS} astype bool conj contiguous cpu detach double drop einsum expand expand_as fillna float get
        half int long narrow numpy replace take to to_numpy tocsc tocsr type type_as unfold view view_as""",
    "collect": "copy items keys splitlines to_dict to_list tolist values",
}


def listed(use: Use) -> list[tuple[str, Effect, str]]:
    """The module, the effect and the name of each function for this use. The name may be `EVERYTHING`."""
    rows = (row for row in _FUNCTIONS if use <= row[2])
    return [(module, effect, name) for module, effect, _, names in rows for name in names.split()]


def loaded(module: str, name: str) -> Iterator[tuple[str, Any]]:
    """The functions that a listed name stands for, each with its own name. None, unless the module is imported."""
    members = vars(sys.modules[module]) if module in sys.modules else {}
    public = (each for each in members if not each.startswith("_") and each != "test")
    for each in list(public) if name == EVERYTHING else [name]:
        if callable(members.get(each)):
            yield each, members[each]
