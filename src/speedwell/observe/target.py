"""Turns `SCRIPT ARGS...` or `-m MODULE ARGS...` into a program, or says what is wrong with it."""

import ast
import os
from collections.abc import Sequence
from pathlib import Path

from speedwell.errors import UserError
from speedwell.observe.program import Program


def program_from(words: Sequence[str], is_module: bool) -> Program:
    target, *arguments = words
    if not is_module:
        _check_script(Path(target))
    return Program(target, tuple(arguments), os.getcwd(), is_module)


def _check_script(script: Path) -> None:
    if script.suffix == ".ipynb":
        raise UserError(
            f"{script} is a notebook. Export it with `jupyter nbconvert --to script {script}`, "
            f"and give speedwell {script.with_suffix('.py')}"
        )
    if script.is_dir():
        raise UserError(f"{script} is a folder. Name a script, or run a package with -m.")
    try:
        ast.parse(script.read_bytes(), str(script))
    except OSError as error:
        raise UserError(f"cannot read {script}: {error.strerror}") from None
    except (RecursionError, MemoryError):
        raise UserError(f"{script} nests too deeply for Python to compile it") from None
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise UserError(f"{script}{line}: syntax error: {getattr(error, 'msg', error)}") from None
