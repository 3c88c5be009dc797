"""Saves all that some values can reach, and later puts it back into the very same objects.

Nothing is pickled or rebuilt, so identity, aliasing and views survive. The exception is a tensor inside an autograd
graph: its holders get a stand-in over the same memory, whose gradient arrives at a fresh leaf.
"""

import array
import builtins
import collections
import contextlib
import dataclasses
import functools
import gc
import inspect
import mmap
import operator
import random
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from speedwell.observe.copies import copy_to_keep, pieces, same_bytes
from speedwell.observe.crowds import MISSING as MISSING
from speedwell.observe.crowds import Crowd, crowd_for
from speedwell.observe.crowds import Replace as Replace
from speedwell.observe.outlets import StandIn, stand_in_maker
from speedwell.observe.program import is_users, user_path
from speedwell.observe.set_tables import Members, set_restorer
from speedwell.runtime.heap.python_layouts import answers_of_memo, function_of_memo, is_memo, slot_names, update_memo

ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None), range, slice, *np.sctypeDict.values()} - {np.void}
)
MOST_OBJECTS = 3_000_000
MOST_NAMED_OBJECTS = 500_000
NAMED_OF_ONE_CLASS = 2000
"""Any further ones are saved in a crowd, if their class allows that."""
_BUILTINS = vars(builtins)
_OPEN_PACKAGES = frozenset({"torch", "torchvision", "scipy", "numpy", "types", "argparse", "collections", "__main__"})

Namer = Callable[[int], str] | None
"""Gives the label of the item at a position."""


class Uncapturable(Exception):
    """The message completes "it was not captured, because ..."."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A place whose contents can change."""

    label: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    saved: Any
    holds: bool
    """Whether the contents are a list of the program's objects, as opposed to private state."""
    is_sealed: bool = False
    """Whether nothing may stand in for them."""
    is_late: bool = False
    """Whether writing hashes objects, which must have been put back by then."""


@dataclass(frozen=True, eq=False)
class Buffer:
    label: str
    live: np.ndarray
    saved: np.ndarray


class Store:
    """Copies of buffers, shared between checkpoints while the contents stay the same, within a memory limit."""

    def __init__(self, limit: float = float("inf")) -> None:
        self.limit = limit
        self.used = 0
        self._latest: weakref.WeakValueDictionary[object, np.ndarray] = weakref.WeakValueDictionary()

    def copy_of(self, live: np.ndarray) -> np.ndarray:
        key = live.__array_interface__["data"][0], live.shape, live.dtype
        if (known := self._latest.get(key)) is not None and same_bytes(known, live):
            return known
        # The program's own buffer is kept alive too.
        size = live.nbytes * (2 if known is None else 1)
        self.check(size)
        copy = self._latest[key] = copy_to_keep(live)
        self.charge(copy, size)
        return copy

    def check(self, size: int) -> None:
        if self.used + size > self.limit:
            raise Uncapturable(f"its data goes over the capture limit of {self.limit / 2**20:g} MB (--capture-limit)")

    def charge(self, owner: object, size: int) -> None:
        self.used += size
        weakref.finalize(owner, self._release, size)

    def _release(self, size: int) -> None:
        self.used -= size


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For making very many small objects that are no garbage, over which Python would go again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a library that the program may never have imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_table(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series")


class Checkpoint:
    """The state of `values`, of the `names` in `namespace`, and of the random generators, at one moment."""

    def __init__(
        self,
        values: Mapping[str, Any],
        namespace: dict[str, Any] | None = None,
        names: Iterable[str] = (),
        store: Store | None = None,
        mutes: bool = False,
    ) -> None:
        """If it `mutes`, every `restore` puts new stand-ins in the place of open files and progress bars, for good."""
        self.values = {name: value.copy() if is_borrowed(value) else value for name, value in values.items()}
        self.globals = {} if namespace is None else namespace
        self.slots: list[Slot] = []
        self.crowds: dict[type, Crowd] = {}
        self.buffers: list[Buffer] = []
        self.labels: dict[int, str] = {}
        """A name for each object that was reached, by `id`."""
        self.leaves: dict[str, Any] = {}
        """The tensors at which gradients arrive, as of the last `restore`."""
        self.reaches_compiled_code = False
        self.structure: list[np.ndarray] = []
        """The integers in SciPy's objects, such as a sparse matrix's indices. Its C code trusts them."""
        self._store = store or Store()
        self._objects: list[Any] = []
        self._named: collections.Counter[type] = collections.Counter()
        self._named_count = 0
        self._places: set[object] = set()
        self._tensors: list[tuple[str, Any, Any, bool, bool]] = []
        self._stand_ins: dict[int, Any] = {}
        self._mutes = mutes
        self._outlets: list[tuple[str, Any, Callable[[], StandIn]]] = []
        self._written: dict[int, Callable[[], object]] = {}
        self._pending: collections.deque[tuple[str, Iterable[Any], Namer]] = collections.deque()
        for name, value in self.values.items():
            self._reach(name, value)
        self._save_ambient()
        for name in sorted(names):
            self._save_global(self.globals, name)
        with collector_paused():
            size = 8 * self._visit_pending()
        size += 200 * len(self._objects) + sum(8 * len(slot.saved) for slot in self.slots if slot.holds)
        self._store.check(size)
        self._store.charge(self, size)

    def restore(self, replace: Replace | None = None) -> dict[str, Any]:
        """Put everything back, and give the values. `replace` may swap any object, wherever it is held."""
        for buffer in self.buffers:
            for at in pieces(buffer.live) if buffer.live.flags.writeable else ():
                np.copyto(buffer.live[at], buffer.saved[at])
        self._restore_tensors()
        for label, outlet, make in self._outlets:
            self._stand_ins[id(outlet)], self._written[id(outlet)] = make()
            self.labels[id(self._stand_ins[id(outlet)])] = label
        swap = self._swapper(replace) if replace or self._stand_ins else None
        for is_late in (False, True):
            for slot in self.slots:
                if slot.is_late == is_late:
                    is_open_slot = slot.holds and not slot.is_sealed
                    slot.write(list(map(swap, slot.saved)) if swap and is_open_slot else slot.saved)
            for kind, crowd in self.crowds.items():
                if (kind is dict) == is_late:
                    crowd.restore(swap)
        return {name: swap(value) if swap else value for name, value in self.values.items()}

    def _swapper(self, replace: Replace | None) -> Replace:
        swapped: dict[int, Any] = {}

        def swap(value: Any) -> Any:
            if id(value) in swapped:
                return swapped[id(value)]
            if isinstance(value, tuple):
                return swap_tuple(value)
            new = self._stand_ins.get(id(value), value)
            new = swapped[id(value)] = replace(new) if replace else new
            return new

        def swap_tuple(outermost: Any) -> Any:
            """Without recursion, for a list may be linked through tuples."""
            waiting = [outermost]
            while waiting:
                value = waiting[-1]
                if inner := [item for item in value if isinstance(item, tuple) and id(item) not in swapped]:
                    waiting += inner
                elif id(waiting.pop()) not in swapped:
                    items = list(map(swap, value))
                    is_same = all(map(operator.is_, items, value))
                    new = value if is_same else getattr(value, "_make", type(value))(items)
                    swapped[id(value)] = replace(new) if replace else new
            return swapped[id(outermost)]

        return swap

    def _restore_tensors(self) -> None:
        for stand_in in self._stand_ins.values():
            del self.labels[id(stand_in)]
        self._stand_ins, self.leaves = {}, {}
        for label, tensor, data, requires_grad, was_leaf in self._tensors:
            if was_leaf and tensor.is_leaf:
                tensor.data = data
                leaf = tensor.requires_grad_(requires_grad) if tensor.requires_grad != requires_grad else tensor
            else:
                leaf = data.data.requires_grad_(requires_grad)
                with sys.modules["torch"].enable_grad():
                    self._stand_ins[id(tensor)] = leaf if was_leaf else _inner_node().apply(leaf)
                self.labels[id(self._stand_ins[id(tensor)])] = label
            if requires_grad:
                self.leaves[label] = leaf

    def tensors(self) -> dict[str, Any]:
        """Every tensor that was reached, as the program now holds it."""
        return {label: self._stand_ins.get(id(tensor), tensor) for label, tensor, *_ in self._tensors}

    def _private(
        self, label: str, read: Callable[[], Any], write: Callable[[Any], object], is_late: bool = False
    ) -> Any:
        self.slots.append(Slot(label, read, write, saved := read(), holds=False, is_late=is_late))
        return saved

    def _holder(
        self,
        label: str,
        read: Callable[[], list[Any]],
        write: Callable[[Any], object],
        namer: Namer = None,
        is_late: bool = False,
    ) -> None:
        self.slots.append(Slot(label, read, write, saved := read(), holds=True, is_late=is_late))
        self._follow(label, saved, namer)

    def _follow(self, label: str, items: Iterable[Any], namer: Namer = None) -> None:
        if not ATOMS.issuperset(map(type, items)):
            self._pending.append((label, items, namer))

    def _reach(self, label: str, value: Any) -> None:
        self._follow(label, [value], lambda _: label)

    def _visit_pending(self) -> int:
        """Tells how many items the crowds hold."""
        labels, objects, pending, held = self.labels, self._objects, self._pending, 0
        while pending:
            label, items, namer = pending.popleft()
            for index, item in enumerate(items):
                if (kind := type(item)) in ATOMS or id(item) in labels:
                    continue
                if len(objects) >= MOST_OBJECTS:
                    raise Uncapturable(f"it can reach more than {MOST_OBJECTS:,} Python objects")
                if (crowd := self.crowds.get(kind)) is None or item is _BUILTINS:
                    self._visit(namer(index) if namer else f"{label}[{index}]", item)
                    continue
                parts = crowd.join(item)
                is_leaf = ATOMS.issuperset(map(type, parts))
                if not is_leaf or kind is not tuple:
                    objects.append(item)
                    held += len(parts)
                    own = labels[id(item)] = f"object {len(objects)}"
                    if not is_leaf:
                        pending.append((own, parts, None))
        return held

    def _save_ambient(self) -> None:
        self._private("the state of `random`", random.getstate, random.setstate)
        self._private("the state of `numpy.random`", np.random.get_state, np.random.set_state)
        self._holder("sys.argv", lambda: list(sys.argv), lambda words: sys.argv.__setitem__(slice(None), words))
        self._private("NumPy's error mode", np.geterr, lambda mode: np.seterr(**mode))
        if hasattr(torch := sys.modules.get("torch"), "random") and torch:
            self._private("PyTorch's random state", torch.get_rng_state, torch.set_rng_state)
            self._private("PyTorch's gradient mode", torch.is_grad_enabled, torch.set_grad_enabled)
            self._private("PyTorch's default dtype", torch.get_default_dtype, torch.set_default_dtype)

    def _save_global(self, namespace: dict[str, Any], name: str) -> None:
        def write(contents: list[Any]) -> None:
            if contents[0] is MISSING:
                namespace.pop(name, None)
            else:
                namespace[name] = contents[0]

        if (id(namespace), name) not in self._places:
            self._places.add((id(namespace), name))
            label = name if namespace is self.globals else f"{namespace.get('__name__')}.{name}"
            self._holder(f"global {label}", lambda: [namespace.get(name, MISSING)], write, lambda _: label)

    def _save_attribute(self, label: str, owner: object, name: str, read: Callable[[], Any] | None = None) -> None:
        def current() -> list[Any]:
            try:
                return [read() if read else getattr(owner, name)]
            except (AttributeError, ValueError):
                return [MISSING]

        def write(contents: list[Any]) -> None:
            if contents[0] is not current()[0]:
                base: Any = type if isinstance(owner, type) else object  # past a frozen class's own `__setattr__`
                base.__delattr__(owner, name) if contents[0] is MISSING else base.__setattr__(owner, name, contents[0])

        self._holder(label, current, write, lambda _: label)

    def _save_mapping(self, label: str, mapping: dict[Any, Any], pattern: str) -> None:
        def write(values: list[Any]) -> None:
            mapping.clear()
            for key, value in zip(keys, values, strict=True):
                mapping[key] = value

        def namer(index: int) -> str:
            is_simple = type(keys[index]) in ATOMS
            return label + pattern.format(keys[index]) if is_simple else f"list({label}.values())[{index}]"

        keys = self._private(f"the keys of {label}", lambda: list(mapping), lambda _: None)
        self._holder(label, lambda: list(mapping.values()), write, namer, not ATOMS.issuperset(map(type, keys)))
        self._follow(f"list({label})", keys)

    def _visit(self, label: str, value: Any) -> None:
        if value is MISSING or value is _BUILTINS:
            return
        if self._named_count >= MOST_NAMED_OBJECTS:
            raise Uncapturable(f"it can reach more than {MOST_NAMED_OBJECTS:,} Python objects")
        self._objects.append(value)
        self._named_count += 1
        self._named[kind := type(value)] += 1
        if self._named[kind] == NAMED_OF_ONE_CLASS and (crowd := crowd_for(kind)):
            self.crowds[kind] = crowd
        label = label if len(label) < 200 else f"object {len(self._objects)}"
        self.labels[id(value)] = label
        if isinstance(value, np.ndarray | np.void):
            self._visit_array(label, value)
        elif is_instance(value, "torch", "Tensor"):
            self._visit_tensor(label, value)
        elif self._mutes and (make := stand_in_maker(value)):
            self._outlets.append((label, value, make))
            self._private(f"what {label} was given", lambda: self._written.get(id(value), str)(), lambda _: None)
        elif is_table(value):
            self._visit_table(label, value)
        elif not self._visit_generator(label, value) and not self._visit_code(label, value):
            self._visit_container(label, value)
            self._visit_instance(label, value)

    def _visit_array(self, label: str, value: Any) -> None:
        root = owner = value
        while (owner := getattr(owner, "base", None)) is not None:
            root = owner if isinstance(owner, np.ndarray) else root
            if isinstance(owner, mmap.mmap):
                if root.flags.writeable:
                    raise Uncapturable(f"`{label}` is a writable memory map, and a replay would change its file")
                return
        if isinstance(value, np.ma.MaskedArray):
            self._reach(f"{label}.mask", value.mask)
        if id(root) not in self._places and isinstance(root, np.ndarray):
            self._places.add(id(root))
            self._save_buffer(label, np.asarray(root))

    def _save_buffer(self, label: str, live: np.ndarray) -> None:
        self.buffers.append(Buffer(label, live, self._store.copy_of(live)))
        if live.dtype == object:
            self._follow(label, live.ravel().tolist())

    def _visit_tensor(self, label: str, tensor: Any) -> None:
        torch = sys.modules["torch"]
        self._tensors.append((label, tensor, tensor.data, tensor.requires_grad, tensor.is_leaf))
        if tensor.is_leaf:
            grad = tensor.grad  # goes back as it was even if others are swapped, for it must fit its tensor
            self._holder(
                f"{label}.grad",
                lambda: [tensor.grad if tensor.is_leaf else None],
                lambda _: setattr(tensor, "grad", grad),
            )
        if tensor.layout != torch.strided or (storage := tensor.untyped_storage()).data_ptr() in self._places:
            return
        self._places.add(storage.data_ptr())
        whole = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
        try:
            self._save_buffer(label, whole.numpy())
        except TypeError:  # on another device, or of a dtype that NumPy lacks
            self._store.check(storage.nbytes())
            self._private(label, whole.clone, whole.copy_)

    def _visit_table(self, label: str, table: Any) -> None:
        def write(saved: Any) -> None:
            if not table.equals(saved):
                table._update_inplace(saved.copy())

        size = int(np.sum(table.memory_usage()))
        self._store.check(size)
        self._store.charge(self, size)
        self._private(label, table.copy, write)

    def _visit_generator(self, label: str, value: Any) -> bool:
        label = f"the state of {label}"
        if isinstance(value, np.random.Generator):
            self._reach(label.removeprefix("the state of "), value.bit_generator)
        elif isinstance(value, np.random.BitGenerator):
            self._private(label, lambda: value.state, lambda state: setattr(value, "state", state))
        elif isinstance(value, np.random.RandomState):
            self._private(label, lambda: value.get_state(legacy=False), value.set_state)
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._private(label, value.getstate, value.setstate)
        elif is_instance(value, "torch", "Generator"):
            self._private(label, value.get_state, value.set_state)
        else:
            return False
        return True

    def _visit_code(self, label: str, value: Any) -> bool:
        """Follow a callable, class or module to the state that it can use."""
        parts: Iterable[Any] = ()
        if isinstance(value, FunctionType):
            parts = [vars(value).get("__wrapped__")]
            if user_path(value.__code__.co_filename):
                parts = [value.__defaults__, value.__kwdefaults__, vars(value), *(value.__closure__ or ())]
                if self._mutes and any(map(stand_in_maker, value.__defaults__ or ())):
                    self._save_attribute(f"the defaults of {label}", value, "__defaults__")
                for name in sorted(_global_names(value.__code__)):
                    self._save_global(value.__globals__, name)
        elif isinstance(value, CellType):
            self._save_attribute(label, value, "cell_contents")
        elif isinstance(value, MethodType | BuiltinMethodType):
            parts = [value.__self__, getattr(value, "__func__", None)]
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif is_memo(value):
            parts = self._visit_memo(label, value)
        elif isinstance(value, property):
            parts = [value.fget, value.fset]
        elif isinstance(value, staticmethod | classmethod):
            parts = [value.__func__]
        elif is_instance(value, "numba.core.dispatcher", "Dispatcher"):
            self.reaches_compiled_code = True
            parts = [value.py_func]
        elif isinstance(value, ModuleType):
            for name in list(vars(value)) if is_users(value) else ():
                if not name.startswith("__"):
                    self._save_global(vars(value), name)
        elif isinstance(value, type):
            if is_users(sys.modules.get(value.__module__)):
                parts = value.__bases__
                for name in vars(value):
                    self._save_attribute(f"{value.__name__}.{name}", value, name, functools.partial(_own, value, name))
        else:
            return False
        self._follow(label, list(parts))
        return True

    def _visit_memo(self, label: str, memo: Any) -> list[Any]:
        """Gives what it holds. A library's caches are its own affair."""

        def read() -> tuple[dict[Any, Any], tuple[int, int]]:
            return answers_of_memo(memo).copy(), memo.cache_info()[:2]

        code = getattr(inspect.unwrap(function := function_of_memo(memo)), "__code__", None)
        if code and not user_path(code.co_filename):
            return []
        answers, _ = self._private(f"the cache of {label}", read, lambda saved: update_memo(memo, *saved), is_late=True)
        return [function, *answers, *answers.values()]

    def _visit_container(self, label: str, value: Any) -> None:
        def refill(items: Any) -> None:
            if isinstance(value, collections.deque):
                value.clear()
                value.extend(items)
            else:
                value[:] = items

        if isinstance(value, dict):
            self._save_mapping(label, value, "[{!r}]")
        elif isinstance(value, list | collections.deque):
            self._holder(label, lambda: list(value), refill)
        elif isinstance(value, set):
            members = self._private(label, lambda: Members(set.__iter__(value)), lambda _: put_back())
            put_back = set_restorer(value, members)
            self._follow(label, members)
        elif isinstance(value, bytearray | array.array):
            self._private(label, lambda: value[:], refill)
        elif isinstance(value, tuple | frozenset):
            self._follow(label, list(value))

    def _visit_instance(self, label: str, value: Any) -> None:
        kind = type(value)
        if not is_open(kind):
            return
        self._reach(kind.__name__, kind)
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._save_mapping(label, attributes, ".{}")
            if kind.__module__.startswith("scipy."):
                self.slots[-1] = dataclasses.replace(self.slots[-1], is_sealed=True)
                parts = (part for each in attributes.values() for part in (each if type(each) is tuple else [each]))
                self.structure += [part for part in parts if type(part) is np.ndarray and part.dtype.kind in "iu"]
        for name in slot_names(kind):
            self._save_attribute(f"{label}.{name}", value, name)


def is_borrowed(value: Any) -> bool:
    """An array over a solver's workspace, as SciPy hands to a callback. Holding the array does not keep the memory."""
    owner = value
    while isinstance(owner, np.ndarray) and not owner.flags.owndata:
        owner = owner.base
    return isinstance(value, np.ndarray) and (owner is None or type(owner).__name__ == "PyCapsule")


def is_open(kind: type) -> bool:
    """Whether an instance's attributes are data. Those of a logger or a file, say, lead to the whole process."""
    module = str(kind.__module__)
    return module.partition(".")[0] in _OPEN_PACKAGES or is_users(sys.modules.get(module))


def _own(kind: type, name: str) -> Any:
    return vars(kind).get(name, MISSING)


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)


@functools.cache
def _inner_node() -> Any:
    """An identity whose result is neither a leaf nor a view, so that it can be changed in place like the original."""
    methods = {"forward": staticmethod(lambda _, leaf: leaf.data), "backward": staticmethod(lambda _, grad: grad)}
    return type("Captured", (sys.modules["torch"].autograd.Function,), methods)
