"""The command line and the environment's variables. The prologue reads and parses them, so a number in one may vary."""

import operator
import os
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.outside import ADOPTERS, adopt
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Method, Static, Value

SETTINGS = ("sys.argv", "os.environ")


@dataclass(frozen=True)
class Setting(Value):
    """One of `SETTINGS`. No rule changes it."""

    source: str
    label: str

    def describe(self) -> str:
        return f"`{self.label}`"

    def handed_back(self, results: Results, label: str) -> str:
        return self.source


@dataclass(frozen=True)
class Word(Value):
    """An item of a `Setting`. It is held to its captured text only if something other than a number is made of it."""

    source: str
    label: str

    def kept(self, s: Builder) -> Value:
        return _read(s, self.source, self.label)


def _read(s: Builder, source: str, label: str) -> Value:
    try:
        return adopt(s, source, label)
    except (LookupError, TypeError, ValueError) as error:
        s.give_up(f"the code raises {type(error).__name__}")


def _adopt(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    """As after `from sys import argv`."""
    if sample is not sys.argv and sample is not os.environ:
        return None
    source = "sys.argv" if sample is sys.argv else "sys.modules['os'].environ"
    s.prologue.require(f"{name} is {source}", f"`{label}` has changed")
    return Setting(name, label)


ADOPTERS.append(_adopt)


def _literal(s: Builder, value: Value) -> str:
    known = s.static(value, "the name or the default of a setting")
    return repr(known) if known is None or type(known) in (str, int, float) else s.refuse("a default is no constant")


@rule(operator.getitem, on=Setting)
def _item(s: Builder, setting: Setting, key: Static) -> Value:
    return Word(f"{setting.source}[{_literal(s, key)}]", setting.label)


@rule(getattr, on=Setting)
def _method(s: Builder, setting: Setting, name: Static) -> Value | None:
    return Method(setting, "get") if name.value == "get" else None


@rule(".get()", on=Setting)
def _get(s: Builder, setting: Setting, /, *args: Value) -> Value:
    return Word(f"{setting.source}.get({', '.join(_literal(s, arg) for arg in args)})", setting.label)


def _converted(function: str, s: Builder, value: Setting | Word) -> Value:
    return _read(s, f"{function}({value.source})", value.label)


rule(len, on=Setting)(partial(_converted, "len"))
for _number in (int, float):
    rule(_number, on=Word, raw=True)(partial(_converted, _number.__name__))
