"""Finds the variables that code may read without naming them, as `table.query("x > @best")` reads `best`.

There are two ways to do that: to take hold of a frame or a module, or to hand text to something that does.
"""

import ast
import re

EVERY_NAME = "*"
# By the last part of their names, or by how their full names begin.
_FRAME_WALKERS = ("_getframe", "currentframe", "f_locals", "getargvalues", "capture_locals", "inspect.stack")
_FRAME_READERS = ("locals", "vars", "dir", "exec", "breakpoint", "set_trace", "post_mortem", "IPython.", "code.")
_MODULE_READERS = ("globals", "__main__", "__globals__", "f_globals", "getmodule", "sys.modules", "doctest.", "dill.")
_TEXT_READERS = (
    *("eval", "query", "from_formula", "dmatrix", "dmatrices", "model_matrix", "sqldf", "cProfile.run", "profile.run"),
    *("numexpr.evaluate", "numexpr.re_evaluate", "statsmodels.formula.", "duckdb.", "pdb.run"),
)
_BUILTIN_READERS = ("locals", "globals", "vars", "dir", "eval", "exec")


class UnnamedReads:
    """Of one file."""

    def __init__(self, tree: ast.AST) -> None:
        self._tree = tree
        self._imported: dict[str, str] = {}
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node in self._parents:
            if isinstance(node, ast.alias):
                source = getattr(self._parents[node], "module", None)
                name = node.name if node.asname else node.name.partition(".")[0]
                self._imported[node.asname or name] = f"{source}.{name}" if source else name
        self._variables = {node.arg for node in self._parents if isinstance(node, ast.arg)}
        self._variables |= {n.id for n in self._parents if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        self.in_any_frame = False
        """Whether it can read the variables of whatever calls it."""
        self.in_any_module = False
        self._in_any_scope = False
        self._in_module = False
        self._reads: dict[ast.AST, set[str]] = {}
        for node in self._parents:
            self._look_at(node)

    def of(self, scope: ast.AST) -> set[str]:
        """For a function or the module. `EVERY_NAME` is among them if there is no telling which."""
        is_module = scope is self._tree
        is_open = self.in_any_frame or self._in_any_scope or (is_module and (self._in_module or self.in_any_module))
        inside = (self._reads.get(node, ()) for node in (ast.walk(scope) if self._reads else ()))
        return ({EVERY_NAME} if is_open else set()).union(*inside)

    def _full_name(self, node: ast.AST) -> str:
        """With imports resolved. It starts with a dot if the owner is not an import, and `builtins.` is left off."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute) and len(parts) < 4:
            parts.insert(0, node.attr)
            node = node.value
        name = getattr(node, "id", "")
        root = self._imported.get(name, name if not parts or name in ("self", "__builtins__") else "")
        return re.sub(r"^(__)?builtins(__)?\.", "", ".".join([root, *parts]))

    def _look_at(self, node: ast.AST) -> None:
        parent = self._parents[node]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            self._look_at_text(node, node.value, parent)
        elif isinstance(node, ast.alias | ast.ImportFrom):
            self.in_any_module |= "__main__" in (getattr(node, "name", ""), getattr(node, "module", ""))
        elif isinstance(node, ast.keyword):
            self.in_any_frame |= node.arg in _FRAME_WALKERS
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            self._look_at_name(node, self._full_name(node), parent)

    def _look_at_text(self, node: ast.AST, text: str, parent: ast.AST) -> None:
        if isinstance(parent, ast.Compare | ast.Expr):
            return
        self.in_any_frame |= text in _FRAME_WALKERS
        self._in_any_scope |= text in ("locals", "globals")
        self.in_any_module |= "__main__" in text
        # A formula or a query, whoever is given it.
        if names := re.findall(r"\w+" if re.match(r"[\w\s().+*]*~\s*\w", text) else r"(?<!\w)@(\w+)", text):
            self._reads[node] = set(names)

    def _look_at_name(self, node: ast.AST, name: str, parent: ast.AST) -> None:
        last = name.rpartition(".")[2]
        call = parent if isinstance(parent, ast.Call) and parent.func is node else None

        def is_among(readers: tuple[str, ...]) -> bool:
            return any(name.startswith(each) if "." in each else last == each for each in readers)

        if name.startswith("self.") or (last in _BUILTIN_READERS and last not in (name, "eval")):
            return
        if isinstance(parent, ast.Compare) or (name in _BUILTIN_READERS and not call and name in self._variables):
            return
        self.in_any_frame |= is_among(_FRAME_WALKERS)
        self.in_any_module |= name.startswith("sys.modules") or last == "f_globals"
        self._in_module |= is_among(_MODULE_READERS)
        if name == "__name__" and isinstance(parent, ast.Call):
            self._in_module |= self._full_name(parent.func).endswith(("import_module", "__import__"))
        reads_frame = is_among(_FRAME_READERS) or name == "eval"
        if not (reads_frame or is_among(_TEXT_READERS)):
            return
        if not call:  # under another name it can be called anywhere
            is_handed_on = isinstance(parent, ast.Assign | ast.NamedExpr | ast.Call | ast.keyword | ast.arguments)
            self._in_any_scope |= is_handed_on or name in _BUILTIN_READERS
        elif reads_frame:
            self._reads[node] = set() if call.args and name in ("vars", "dir") else {EVERY_NAME}
        elif call.args or call.keywords:
            self.in_any_frame |= any(word.arg in ("level", "eval_env") for word in call.keywords)
            named = [word.value for word in call.keywords if word.arg in ("expr", "ex", "formula", "query", None)]
            text = getattr([*call.args, *named, None][0], "value", None)
            self._reads[node] = set(re.findall(r"\w+", text)) if isinstance(text, str) else {EVERY_NAME}
