"""What library functions and methods do to their arguments. Whatever is not listed here counts as having effects."""

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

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

_ARRAY_MATHS = """
abs all allclose amax amin angle any arange argmax argmin argsort bincount clip column_stack concatenate corrcoef
count_nonzero cov cross cumprod cumsum diff dot dstack empty empty_like eye full full_like gradient hstack inner
isclose kron linspace logspace max mean median min nan_to_num nanmean nonzero ones ones_like outer prod quantile
roll round searchsorted sinc sort stack std sum take tensordot tile trace trapezoid tril tril_indices triu
triu_indices unique vander var vstack where zeros zeros_like
"""
_VIEWS = """
BoolTensor DoubleTensor FloatTensor IntTensor LongTensor Tensor array_split as_tensor asarray ascontiguousarray
atleast_1d atleast_2d broadcast_to chunk diag diagonal einsum expand_dims flatten flip fliplr flipud from_numpy imag
meshgrid moveaxis ndarray permute ravel real reshape rot90 split squeeze swapaxes t transpose unbind unsqueeze
"""
_TORCH_MATHS = """
acos add asin atan atan2 blackman_window bmm bucketize cat cdist ceil clamp complex concat cos cosh div eq erf exp
expm1 floor gather ge gt hamming_window hann_window index_select inverse isfinite isnan le log log10 log1p log2
log_softmax logical_and logical_not logical_or logsumexp lt matmul matrix_power maximum minimum mm mul mv ne neg
norm outer pinverse polar pow reciprocal relu repeat_interleave rsqrt sigmoid sign sin sinh softmax sqrt square stft
sub tan tanh topk
"""
_NUMPY_MATHS = """
append argwhere around average bartlett blackman block convolve correlate delete digitize flatnonzero geomspace
hamming hanning histogram identity indices insert interp isin kaiser nanmax nanmedian nanmin nanstd nansum pad
percentile polyfit polyval ptp repeat select tri unwrap vdot
"""
_NUMBER_TYPES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_EVERYTHING = "*"

_FUNCTIONS: tuple[tuple[str, Effect, str], ...] = (
    ("builtins", "atom", "all any bool chr complex float format int isinstance len ord range repr round str"),
    ("builtins", "new", "abs divmod pow"),
    ("builtins", "view", "max min sum slice"),
    ("builtins", "collect", "dict enumerate filter frozenset list map reversed set sorted tuple zip"),
    ("builtins", "new", "AssertionError IndexError KeyError NotImplementedError RuntimeError TypeError ValueError"),
    ("math", "atom", _EVERYTHING),
    ("cmath", "atom", _EVERYTHING),
    ("itertools", "collect", "accumulate chain combinations pairwise permutations product"),
    ("collections", "collect", "Counter OrderedDict"),
    ("copy", "new", "deepcopy"),
    ("os", "atom", "fspath"),
    ("os.path", "atom", "basename dirname join splitext"),
    ("pathlib", "atom", "Path"),
    ("re", "new", "findall split sub"),
    ("numpy", "view", _VIEWS),
    ("numpy", "array", f"{_ARRAY_MATHS} {_NUMPY_MATHS} {_NUMBER_TYPES} array copy"),
    ("numpy", "atom", "dtype finfo iinfo isscalar ndim shape size"),
    ("numpy", "file", "genfromtxt load loadtxt"),
    ("numpy.linalg", "array", "cholesky cond det eig eigh eigvals eigvalsh inv lstsq norm pinv qr slogdet solve svd"),
    ("numpy.linalg", "view", "matrix_power multi_dot"),
    ("numpy.fft", "array", _EVERYTHING),
    ("numpy.polynomial.legendre", "array", "leggauss legval legvander"),
    ("numpy.polynomial.hermite", "array", "hermgauss"),
    ("numpy.polynomial.chebyshev", "array", "chebval chebvander"),
    ("scipy.linalg", "array", "block_diag cho_factor cho_solve cholesky circulant det eig eigh expm hankel inv logm"),
    ("scipy.linalg", "array", "lstsq lu lu_factor lu_solve norm pinv qr solve solve_banded solve_triangular sqrtm svd"),
    ("scipy.linalg", "array", "solve_continuous_are solve_discrete_are solve_discrete_lyapunov toeplitz"),
    ("scipy.fft", "array", "dct dst fft fft2 fftfreq idct ifft ifft2 irfft rfft rfftfreq"),
    ("scipy.special", "array", "comb factorial logsumexp roots_legendre softmax"),
    (
        "scipy.signal",
        "array",
        "bessel butter cheby1 cheby2 convolve convolve2d ellip fftconvolve filtfilt firls firwin",
    ),
    ("scipy.signal", "array", "get_window iirnotch lfilter remez savgol_coeffs savgol_filter sosfilt sosfiltfilt"),
    ("scipy.ndimage", "array", "convolve gaussian_filter gaussian_filter1d median_filter uniform_filter zoom"),
    ("scipy.spatial.distance", "array", "cdist pdist squareform"),
    ("scipy.sparse", "view", "csc_array csc_matrix csr_array csr_matrix diags eye identity kron"),
    ("pandas", "new", "isna isnull notna"),
    ("pandas", "file", "read_csv"),
    ("torch", "view", _VIEWS),
    ("torch", "array", f"{_ARRAY_MATHS} {_TORCH_MATHS} clone tensor"),
    ("torch", "atom", "device finfo is_tensor numel"),
    ("torch", "file", "load"),
    ("torch.linalg", "array", "cholesky det eigh eigvalsh inv lstsq matrix_exp matrix_power norm pinv qr solve svd"),
    ("torch.fft", "array", "fft fft2 fftfreq fftshift ifft ifft2 irfft rfft rfftfreq"),
    ("torch.nn.functional", "array", "avg_pool1d avg_pool2d conv1d conv2d interpolate linear log_softmax normalize"),
    ("torch.nn.functional", "array", "max_pool1d max_pool2d one_hot pad relu softmax"),
    ("torch.nn.utils.rnn", "array", "pad_sequence"),
    ("torch.utils.data", "new", "default_collate"),
    ("onnx", "model", "load"),
    ("onnxruntime", "model", "InferenceSession"),
    ("onnxruntime", "handle", "SessionOptions"),
    ("openvino", "handle", "Core"),
    ("openvino", "model", "compile_model"),
    ("tvm", "handle", "compile cpu"),
    ("tvm.runtime", "model", "load_module"),
    ("tvm.relax", "handle", "VirtualMachine build"),
    ("tvm.target", "handle", "Target"),
    ("tvm.relax.frontend.onnx", "handle", "from_onnx"),
    ("numpy.random", "generator", "RandomState default_rng"),
    ("numba", "atom", "prange"),
    ("numpy", "mode", "errstate"),
    ("torch", "mode", "no_grad"),
    ("random", "seed", "seed"),
    ("numpy.random", "seed", "seed"),
    ("torch", "seed", "initial_seed manual_seed"),
)

_METHODS: dict[Effect, str] = {
    "array": f"{_ARRAY_MATHS} {_TORCH_MATHS} clone masked_fill new_full new_ones new_tensor new_zeros repeat toarray",
    "atom": """count decode dim encode endswith find format index isalpha isdigit item join lower lstrip numel rstrip
        size startswith strip tobytes upper SerializeToString""",
    "view": f"""{_VIEWS} astype bool conj contiguous cpu detach double drop expand expand_as fillna float get half int
        long narrow numpy replace take to to_numpy tocsc tocsr type type_as unfold view view_as""",
    "collect": "copy items keys splitlines to_dict to_list tolist values",
}
CHANGING_METHODS = frozenset(
    "add append clear extend fill insert pop remove reverse setdefault sort update "  # noqa: SIM905
    "abs_ add_ clamp_ copy_ div_ exp_ fill_ fill_diagonal_ index_add_ index_fill_ masked_fill_ mul_ neg_ pow_ scatter_ "
    "scatter_add_ sqrt_ squeeze_ sub_ tril_ triu_ unsqueeze_ zero_".split()
)
CHANGING_FUNCTIONS = (("numpy", "fill_diagonal"), ("numpy", "put"), ("numpy", "copyto"))
"""They change their first argument, and nothing else."""
DRAWING_METHODS = frozenset(
    {"choice", "integers", "normal", "permutation", "rand", "randint", "randn", "random", "standard_normal", "uniform"}
)
WRITING_OPTIONS = ("output", "inplace", "mmap", "overwrite_")
FORM_ATTRIBUTES = frozenset({"shape", "ndim", "dtype", "device"})
FORM_METHODS = frozenset({"size", "dim", "numel"})

HANDLE_BUILDERS = frozenset({"add_session_config_entry", "set_property"})
HANDLE_LOADERS = frozenset({"compile_model", "read_model"})
HANDLE_QUERIES = frozenset({"get_inputs", "get_outputs", "get_providers", "input", "inputs", "output", "outputs"})


@dataclass(frozen=True)
class Callee:
    module: str
    name: str
    effect: Effect | Literal["change"]


def callee_of(function: object) -> Callee | None:
    """By identity, among the libraries that the program has loaded."""
    if isinstance(function, np.ufunc):
        homes = (home for home in ("numpy", "scipy.special") if home in sys.modules)
        home = next((home for home in homes if getattr(sys.modules[home], function.__name__, None) is function), "")
        return Callee(home, function.__name__, "array") if home else None
    return _callees(frozenset(row[0] for row in _FUNCTIONS if row[0] in sys.modules)).get(id(function), (None, None))[1]


@cache
def _callees(loaded: frozenset[str]) -> dict[int, tuple[object, Callee]]:
    rows: list[Any] = [*_FUNCTIONS, *((module, "change", name) for module, name in CHANGING_FUNCTIONS)]
    found: dict[int, tuple[object, Callee]] = {}
    for module, effect, names in rows:
        members = vars(sys.modules[module]) if module in loaded else {}
        public = [name for name in members if not name.startswith("_") and name != "test"]
        for name in public if names == _EVERYTHING else names.split():
            if callable(members.get(name)):
                found.setdefault(id(members[name]), (members[name], Callee(module, name, effect)))
    return found


@cache
def effect_of_method(name: str) -> Effect | None:
    """For a method of plain data. Where types differ over a name, such as `split`, the warier answer comes first."""
    order: tuple[Effect, ...] = ("view", "collect", "atom", "array")
    return next((effect for effect in order if name in _METHODS[effect].split()), None)
