"""Which variables may still be read at each point."""

from collections import defaultdict

from speedwell.compiler.ir.make import FALSE
from speedwell.compiler.ir.nodes import Assign, Block, Break, Check, For, If, Stmt, Var, While
from speedwell.compiler.ir.walk import variables


class Liveness:
    def __init__(self, block: Block) -> None:
        self._block = block  # Keeps the statements, and so their ids, alive.
        self._before: dict[int, set[Var]] = defaultdict(set)
        self._after: dict[int, set[Var]] = defaultdict(set)
        self._at_trip: dict[int, set[Var]] = defaultdict(set)
        self._reads: dict[int, set[Var]] = {}
        self.at_start = self._follow(block, set(), set())

    def before(self, stmt: Stmt) -> set[Var]:
        return self._before[id(stmt)]

    def after(self, stmt: Stmt) -> set[Var]:
        return self._after[id(stmt)]

    def between_trips(self, loop: For | While) -> set[Var]:
        return self._at_trip[id(loop)]

    def _follow(self, block: Block, live: set[Var], at_break: set[Var]) -> set[Var]:
        for stmt in reversed(block):
            self._after[id(stmt)] |= live
            match stmt:
                case Assign(target):
                    live = live - {target}
                case Break():
                    live = at_break
                case Check(condition) if condition == FALSE:
                    live = set()
                case If(_, then, otherwise):
                    live = self._follow(then, live, at_break) | self._follow(otherwise, live, at_break)
                case For(body=body) | While(body):
                    own, head = {stmt.var} if isinstance(stmt, For) else set(), self._at_trip[id(stmt)]
                    head |= live if isinstance(stmt, For) else set()
                    while not (needed := self._follow(body, set(head), live) - own) <= head:
                        head |= needed
                    live = set(head)
            if id(stmt) not in self._reads:
                self._reads[id(stmt)] = variables(stmt)
            live = live | self._reads[id(stmt)]
            self._before[id(stmt)] |= live
        return live
