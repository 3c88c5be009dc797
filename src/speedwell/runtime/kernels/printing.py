"""A kernel logs the values that it would print or write, and those calls are made once it has succeeded."""

import threading
from math import prod
from typing import Any

import numpy as np

from ..guards.failures import Committed, Fallback
from .compiling import njit

PRINT_LOG_WORDS = 1 << 22
PRINT_LOGS = threading.local()


def empty_print_log() -> Any:
    """Its first word is how many are in use. Only the pages that are used take memory."""
    if not hasattr(PRINT_LOGS, "words"):
        PRINT_LOGS.words = np.empty(PRINT_LOG_WORDS, np.int64)
    PRINT_LOGS.words[0] = 1
    return PRINT_LOGS.words


@njit
def log_room(log: Any, words: Any) -> Any:
    if log[0] + words > len(log):
        raise Fallback("the loop prints too much")
    log[0] += words
    return log[0] - words


@njit
def log_integer(log: Any, value: Any) -> Any:
    log[log_room(log, 1)] = value
    return 0


@njit
def log_float(log: Any, value: Any) -> Any:
    return log_integer(log, np.float64(value).view(np.int64))


@njit
def log_complex(log: Any, value: Any) -> Any:
    return log_float(log, value.real) + log_float(log, value.imag)


@njit
def log_array(log: Any, array: Any) -> Any:
    for extent in array.shape:
        log_integer(log, extent)
    data = array.reshape(array.size).view(np.uint8)
    target = log[log_room(log, (len(data) + 7) // 8) :].view(np.uint8)
    for position in range(len(data)):
        target[position] = data[position]
    return 0


def printed_lines(log: Any, calls: dict[int, Any]) -> list[Any]:
    """`calls` has, for each call, its callee, the dtype and rank of each value, and what makes arguments of them."""
    used = log[: log[0]]
    words = {("int64", 0): used.tolist(), ("float64", 0): used.view(np.float64).tolist()}
    lines, at, numbers = [], 1, words["int64", 0]
    while at < len(numbers):
        callee, types, render = calls[numbers[at]]
        values, at = [], at + 1
        for of in types:
            if of in words:
                values.append(words[of][at])
                at += 1
                continue
            shape, at = numbers[at : at + of[1]], at + of[1]
            value = np.frombuffer(log, of[0], prod(shape), 8 * at)
            values.append(value.reshape(shape).copy() if shape else value.item())
            at += (value.nbytes + 7) // 8
        lines.append((callee, render(*values)))
    return lines


def printed_line(sep: Any, end: Any, flush: Any, *values: Any) -> tuple[Any, ...]:
    return list(map(str, values)), {"sep": sep, "end": end, "flush": flush}


def as_given(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
    return arguments, keywords


def joined_text(*pieces: str) -> str:
    return "".join(pieces)


def show_lines(lines: list[Any]) -> None:
    """One call for each of the original's, since whatever stands in for `sys.stdout` can tell."""
    try:
        for callee, (arguments, keywords) in lines:
            callee(*arguments, **keywords)
    except Exception as error:
        raise Committed from error


def records_nothing(logger: Any, method: str, level: int) -> bool:
    return method not in vars(logger) and not logger.isEnabledFor(level)
