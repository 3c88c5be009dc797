"""The part of Python's C interface that the library uses. A kernel holds the GIL."""

from typing import Annotated

from ..native.language import Bytes, Items, Struct, Words, c_function, int32
from .cells import Py


class PyFloat(Struct):
    head: Annotated[Words, 2]
    number: float


class PyTuple(Struct):
    head: Annotated[Words, 3]
    items: Annotated[Words, 0]


class PyList(Struct):
    head: Annotated[Words, 3]
    items: Words


@c_function
def Py_IncRef(thing: Py) -> None: ...


@c_function
def Py_DecRef(thing: Py) -> None: ...


@c_function
def PyErr_Occurred() -> Py: ...


@c_function
def PyErr_Clear() -> None: ...


@c_function
def PyErr_ExceptionMatches(kind: Py) -> int32: ...


@c_function
def PyLong_FromLongLong(number: int) -> Py: ...


@c_function
def PyLong_AsLongLongAndOverflow(number: Py, overflow: Items[int32]) -> int: ...


@c_function
def PyFloat_FromDouble(number: float) -> Py: ...


@c_function
def PyUnicode_DecodeLatin1(letters: Bytes, length: int, errors: int) -> Py: ...


@c_function
def PyUnicode_AsLatin1String(text: Py) -> Py: ...


@c_function
def PyBytes_AsString(data: Py) -> Bytes: ...


@c_function
def PyTuple_New(length: int) -> Py: ...


@c_function
def PyList_New(length: int) -> Py: ...


@c_function
def PyList_Append(items: Py, item: Py) -> int32: ...


@c_function
def PyList_SetSlice(items: Py, start: int, stop: int, others: Py) -> int32: ...


@c_function
def PySequence_List(items: Py) -> Py: ...


@c_function
def PyDict_Next(table: Py, position: Words, key: Words, value: Words) -> int32: ...


@c_function
def PyDict_GetItem(table: Py, key: Py) -> Py: ...


@c_function
def PyType_GenericAlloc(cls: Py, length: int) -> Py: ...


@c_function
def PyType_IsSubtype(cls: Py, base: Py) -> int32: ...


@c_function
def PyObject_GetAttr(owner: Py, name: Py) -> Py: ...


@c_function
def PyObject_GenericGetDict(owner: Py, context: int) -> Py: ...


@c_function
def PyObject_GenericSetAttr(owner: Py, name: Py, value: Py) -> int32: ...


@c_function
def PyObject_Call(function: Py, arguments: Py, keywords: Py) -> Py: ...


@c_function
def PyObject_CallOneArg(function: Py, argument: Py) -> Py: ...


@c_function
def PyObject_CallNoArgs(function: Py) -> Py: ...


@c_function
def PyHash_GetFuncDef() -> Words: ...


@c_function
def PyCallable_Check(thing: Py) -> int32: ...


@c_function
def PyDict_SetItem(table: Py, key: Py, value: Py) -> int32: ...


@c_function
def PyObject_GC_UnTrack(thing: Py) -> None: ...
