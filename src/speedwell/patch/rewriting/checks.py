"""Turns each guard of a prologue into a proof from the source, or into a condition for an `assert`."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from speedwell.candidate import Region
from speedwell.patch.rewriting.premises import NoRewrite, Premises

_SHORT_DTYPES = {"np.float64": "float", "np.bool": "bool"}
_LAYER_SETTINGS = {
    r"Dropout|BatchNorm|RReLU": "not {0}.training",
    r"InstanceNorm": "not ({0}.training and {0}.track_running_stats)",
    r"(RNN|LSTM|GRU|Attention)$": "not ({0}.training and {0}.dropout)",
    r"eLU|ELU|SiLU|Hard|Mish|Threshold": "not getattr({0}, 'inplace', False)",
    r"Embedding": "{0}.max_norm is None and not {0}.sparse",
    r"MaxPool": "not {0}.return_indices",
}
"""What makes a layer of PyTorch's do more than compute one new tensor."""
_ROUNDING_REQUIREMENTS = ("needs_same_loop", "needs_builtin_sum", "needs_pairwise_sums")


@dataclass
class Checks:
    premises: Premises
    region: Region
    globals_read: set[str]
    """The names in the prologue that are the user's globals."""
    each: str
    """A name that the code does not use, for the variable of a comprehension."""
    proved: dict[str, None] = field(default_factory=dict)
    _conditions: list[str] = field(default_factory=list)
    _arrays: dict[str, str] = field(default_factory=dict)
    _tensors: dict[str, str] = field(default_factory=dict)
    _classes: dict[str, str] = field(default_factory=dict)

    def take(self, call: ast.Call) -> bool:
        """Whether the call is a guard that is now taken care of."""
        name = ast.unparse(call.func)
        if name == "require":
            return self._require(call.args[0])
        if not (rule := _RULES.get(name)):
            return name in _ROUNDING_REQUIREMENTS
        named = {str(each.arg): ast.unparse(each.value) for each in call.keywords}
        rule(self, *map(ast.unparse, call.args), **named)
        return True

    def flush(self) -> list[str]:
        """The conditions since the last call, with those about arrays and tensors in a line or two."""
        conditions = []
        if self._arrays:
            plain = "type({0}) is np.ndarray and {0}.flags.c_contiguous and {0}.size < 2**31"
            conditions.append(self._for_all(plain, [*self._arrays]))
        conditions += (self._of_kinds(kinds) for kinds in (self._arrays, self._tensors) if kinds)
        conditions += self._conditions
        self._arrays, self._tensors, self._conditions = {}, {}, []
        return conditions

    def _of_kinds(self, kinds: dict[str, str]) -> str:
        """The shortest way to say that each has its dtype and rank."""
        kind_of, wanted = "({0}.dtype, {0}.ndim)".format, [f"({kind})" for kind in kinds.values()]
        forms = [
            " and ".join(f"{kind_of(name)} == ({kind})" for name, kind in kinds.items()),
            f"[{kind_of(self.each)} for {self.each} in ({', '.join(kinds)},)] == [{', '.join(wanted)}]",
        ]
        if len(set(wanted)) == 1:
            forms.append(self._for_all(f"{kind_of('{0}')} == {wanted[0]}", [*kinds]))
        return min(forms, key=len)

    def check(self, template: str, *subjects: str) -> None:
        self._conditions += [self._for_all(template, list(subjects))] if subjects else []

    def _for_all(self, template: str, subjects: list[str]) -> str:
        together = f"all({template.format(self.each)} for {self.each} in ({', '.join(subjects)},))"
        return min(" and ".join(map(template.format, subjects)), together, key=len)

    def _require(self, condition: ast.expr) -> bool:
        match condition:
            case ast.UnaryOp(ast.Not(), ast.Call(ast.Name("has_signal_handlers" | "has_other_threads"))):
                self.alone()
            case ast.Call(ast.Name("writable_alone"), [written, *others]) if "*" not in ast.unparse(condition):
                self.check(f"not np.may_share_memory({ast.unparse(written)}, {{0}})", *map(ast.unparse, others))
            case ast.Call(ast.Name("all_separate" | "all_distinct"), objects) if "*" not in ast.unparse(condition):
                self._conditions.append(
                    f"len(set(map(id, ({', '.join(map(ast.unparse, objects))})))) == {len(objects)}"
                )
            case ast.Call(ast.Name("is_strided"), [array, dtype, rank]):
                name, kind = ast.unparse(array), f"{ast.unparse(dtype)}, {ast.unparse(rank)}"
                self._conditions.append(f"type({name}) is np.ndarray and ({name}.dtype, {name}.ndim) == ({kind})")
                if ast.unparse(rank) != "1":
                    self._conditions.append(f"sorted({name}.strides, key=abs) == list({name}.strides[::-1])")
            case ast.Call(ast.Name("same_constant"), [value, ast.Constant() as constant]):
                self._conditions.append(f"repr({ast.unparse(value)}) == {ast.unparse(constant)!r}")
            case ast.Call(ast.Name("never_changed"), [ast.Name("module"), ast.Constant(str(name))]):
                return self._is_constant(name)
            case _:
                return False
        return True

    def _is_constant(self, name: str) -> bool:
        if is_constant := self.premises.is_literal(self.region.path, name):
            self.premises.never_replaces(*self.premises.spellings(name))
            self.proved[f"`{name}` is a constant"] = None
        return is_constant

    def _varying(self, values: dict[str, str]) -> list[str]:
        return [name for name in values.values() if not (name in self.globals_read and self._is_constant(name))]

    def of_type(self, cls: str, /, **values: str) -> None:
        self.check(f"type({{0}}) is {cls}", *self._varying(values))

    def small_ints(self, /, **values: str) -> None:
        self.check("type({0}) is int and abs({0}) < 2**31", *self._varying(values))

    def arrays(self, dtype: str, rank: str, /, **values: str) -> None:
        self._arrays |= dict.fromkeys(values.values(), f"{_SHORT_DTYPES.get(dtype, dtype)}, {rank}")

    def tensors(self, dtype: str, rank: str, /, **values: str) -> None:
        self.premises.never_mentions(
            r"__torch_(function|dispatch)__|to_sparse\w*|sparse_\w+", "a tensor may be unusual"
        )
        self._tensors |= dict.fromkeys(values.values(), f"{dtype}, {rank}")

    def no_gradients(self, /, **values: str) -> None:
        self.check("not ({0}.requires_grad and torch.is_grad_enabled())", *values.values())

    def on_device(self, device: str, /, **values: str) -> None:
        """PyTorch itself raises where devices are mixed."""
        self.premises.never_mentions("autocast", "autocast may be on")
        self.proved["autocast is off"] = None

    def of_class(self, lineage: str, /, **values: str) -> None:
        kind = ast.literal_eval(lineage).rpartition(".")[2]
        if "own(" not in lineage:
            if any(node.name == kind for node in self.premises.definitions if isinstance(node, ast.ClassDef)):
                raise NoRewrite(f"no short check tells the library's `{kind}` from your class of that name")
            self._classes |= dict.fromkeys(values.values(), kind)
            self.check(f"type({{0}}).__name__ == {kind!r}", *values.values())
        elif others := [name for name in values.values() if name != "self"]:
            if not (names := self.premises.classes_built_on(set(re.findall(r"(\w+)[,)]", lineage)))):
                raise NoRewrite(f"no short check tells the class of `{others[0]}`")
            test = f"in {tuple(names)}" if names[1:] else f"== {names[0]!r}"
            self.check(f"type({{0}}).__name__ {test}", *others)

    def members(self, cls: str, /, **kinds: str) -> None:
        for name, kind in kinds.items():
            if kind != "'function'" and name.startswith("__"):
                self.premises.never_mentions(name, f"a class could have another `{name}`")
            elif kind != "'function'" and any(node.name == name for node in self.premises.definitions):
                raise NoRewrite(f"a class could have another `{name}`")
        self.fields(cls, *map(repr, kinds))

    def fields(self, owner: str, /, *names: str) -> None:
        self.premises.has_plain_attributes(*map(ast.literal_eval, names))
        self.proved["no attribute that it reads is computed by code"] = None

    def methods(self, owner: str, /, **values: str) -> None:
        self.check(f"{{0}}.__self__ is {owner}", *values.values())

    def no_hooks(self, /, **layers: str) -> None:
        self.premises.never_mentions(r"register_\w*hook|\w+_norm|parametrize|prune|__call__", "a layer may have hooks")
        self.premises.never_replaces("forward")
        self.proved["no layer has hooks"] = None

    def pure_layers(self, /, **layers: str) -> None:
        self.no_hooks()
        self.premises.never_replaces("running_mean")  # without it, BatchNorm mixes the rows of a batch
        for kinds, template in _LAYER_SETTINGS.items():
            self.check(template, *(name for name in layers.values() if re.search(kinds, self._classes[name])))

    def code(self, function: str, stamp: str, module: str = "") -> None:
        name, qualified = function.removesuffix(".py_func"), ast.literal_eval(stamp).rpartition(":")[0]
        self.premises.never_replaces(qualified.rpartition(".")[2], "__defaults__")
        if name in self.globals_read and self.premises.is_one_function(self.region.path, name):
            self.premises.never_replaces(*self.premises.spellings(name))
            self.proved[f"`{name}` is always the same function"] = None
            return
        if self.premises.namesakes(qualified) > 1:
            raise NoRewrite(f"no short check tells `{qualified}` from another function of that name")
        self._conditions.append(f"{function.removesuffix('.__func__')}.__code__.co_qualname == {qualified!r}")

    def jitted(self, /, **functions: str) -> None:
        """`code` has made sure which function it is, and so how it is compiled."""

    def imports(self, module: str, /, **origins: str) -> None:
        if module != "module":
            raise NoRewrite("it takes in code from another file")
        for name, origin in origins.items():
            found = self.premises.meanings(self.region.path, name)
            if len(found) > bool(origin) or not all(isinstance(each, str) for each in found):
                raise NoRewrite(f"`{name}` is assigned, so it may not always be the library's")
        self.original("", *map(repr, origins))

    def original(self, library: str, /, *members: str) -> None:
        names = (ast.literal_eval(member).partition("=")[0].split(".") for member in members)
        self.premises.never_replaces(*(name for parts in names for name in parts))
        self.proved["the functions of libraries are not replaced"] = None

    def builtins(self, module: str, /, *names: str) -> None:
        self.imports(module, **dict.fromkeys(map(ast.literal_eval, names), ""))

    def quiet_errors(self) -> None:
        self.premises.keeps_errors_quiet()
        self.proved["floating-point errors do not raise"] = None

    def alone(self, danger: str = "") -> None:
        self.premises.runs_alone()
        self.proved["the program has no threads or signal handlers"] = None


_RULES: dict[str, Callable[..., None]] = {
    "expect_type": Checks.of_type,
    "expect_small_ints": Checks.small_ints,
    "expect_arrays": Checks.arrays,
    "expect_tensors": Checks.tensors,
    "expect_no_gradients": Checks.no_gradients,
    "expect_on": Checks.on_device,
    "expect_class": Checks.of_class,
    "expect_members": Checks.members,
    "expect_fields": Checks.fields,
    "expect_parts": Checks.fields,
    "expect_settable": Checks.fields,
    "expect_methods": Checks.methods,
    "expect_no_hooks": Checks.no_hooks,
    "expect_pure_layers": Checks.pure_layers,
    "expect_code": Checks.code,
    "expect_jitted": Checks.jitted,
    "expect_imports": Checks.imports,
    "expect_original": Checks.original,
    "expect_builtins": Checks.builtins,
    "expect_quiet_errors": Checks.quiet_errors,
    "expect_alone": Checks.alone,
}
