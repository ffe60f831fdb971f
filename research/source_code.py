"""Hashes of Python code that no lowered program shows: kernels, and what runs on the host.

Comments, docstrings, file names and line numbers count for nothing.
"""

import ast
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import pathlib
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_PLAIN = (str, bytes, int, float, complex, bool, range, slice, type(None), type(...), np.generic)
# Where a wrapper keeps what it wraps: jit and caches, methods, properties, and np.vectorize.
_WRAPPED = ("__wrapped__", "__func__", "fget", "pyfunc")


@functools.cache
def package_digest(package: types.ModuleType) -> str:
    """A hash of all its files' statements, as they were when this was first asked."""
    digest = hashlib.sha256()
    for file in sorted(pathlib.Path(package.__path__[0]).rglob("*.py")):
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if has_body and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
                del node.body[0]  # type: ignore[attr-defined]
        digest.update(ast.dump(tree).encode())
    return digest.hexdigest()


def digest(*functions: Any) -> str:
    """A hash of these functions, and of every function and constant that they reach by name.

    It follows globals, closures, defaults, imports and a method's `self`. Installed libraries count
    by their names alone, and so does anything in them.
    """
    parts = _Walk().describe(functions, frozenset())
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def is_installed(file: str | None) -> bool:
    """Whether that file belongs to Python or to a library, and not to the user or to Ablax."""
    if file is None or file.startswith("<frozen") or file in ("built-in", "frozen"):
        return True
    in_library = "-packages" + os.sep in file or file.startswith(os.path.dirname(os.__file__))
    return in_library and not file.startswith(_OWN_FOLDER)


class _Walk:
    """`names` are those that the code being described mentions. Of a module, a class or an object,
    only the attributes with those names count."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, frozenset[str]], Any] = {}  # to stop at cycles

    def describe(self, value: Any, names: frozenset[str]) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
            return
        names = frozenset() if isinstance(value, types.FunctionType) else names
        if (id(value), names) in self._seen:
            return
        self._seen[id(value), names] = value
        for part in self._parts(value, names):
            yield from self.describe(*part)

    def _parts(self, value: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
        if isinstance(value, types.MethodType):
            names = _names_through(value.__self__, frozenset([value.__name__]))
            yield from [(value.__func__, names), (value.__self__, names)]
        elif isinstance(value, types.FunctionType) and not is_installed(value.__code__.co_filename):
            own = _names(value.__code__)
            yield from ((part, own) for part in _of_function(value, own))
        elif isinstance(value, types.ModuleType | type):
            yield from ((part, names) for part in _of_namespace(value, names))
        else:
            names = _names_through(value, names | {"__call__"})
            yield from ((part, names) for part in _of_object(value, names))


def _of_function(function: types.FunctionType, names: frozenset[str]) -> Iterator[Any]:
    yield from _instructions(function.__code__, function.__doc__)
    yield from (function.__defaults__, function.__kwdefaults__)
    yield {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    for name in _imports(function.__code__):
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and not is_installed(spec.origin):
                yield importlib.import_module(name)


def _of_namespace(space: Any, names: frozenset[str]) -> Iterator[Any]:
    """A module or a class."""
    for owner in getattr(space, "__mro__", [space]):
        if _is_editable(owner):
            yield {name: vars(owner)[name] for name in sorted(names & vars(owner).keys())}
        else:
            yield owner.__name__


def _of_object(value: Any, names: frozenset[str]) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from (part for item in value.items() for part in item)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, tuple | list):
        yield from (len(value), *value)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif wrapped := [getattr(value, name) for name in _WRAPPED if hasattr(value, name)]:
        yield wrapped[0]
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif _is_editable(type(value)):
        yield type(value)
        yield {name: part for name, part in getattr(value, "__dict__", {}).items() if name in names}
    elif dataclasses.is_dataclass(value):  # such as JAX's wrapper of a callback
        yield from (getattr(value, field.name) for field in dataclasses.fields(value))
    elif hasattr(value, "__qualname__"):
        yield value.__qualname__
    else:
        yield type(value).__qualname__
        with contextlib.suppress(Exception):  # a lock or a file has no content to go by
            content = np.asarray(value) if hasattr(value, "dtype") else value
            yield hashlib.sha256(pickle.dumps(content)).hexdigest()


def _names_through(value: Any, names: frozenset[str]) -> frozenset[str]:
    """With the names that the object's methods of those names mention, and so on."""
    owners = [owner for owner in type(value).__mro__ if _is_editable(owner)]
    while True:
        methods = [vars(owner)[name] for owner in owners for name in names & vars(owner).keys()]
        functions = (getattr(m, "fget", None) or getattr(m, "func", m) for m in methods)
        more = names.union(*(_names(f.__code__) for f in functions if hasattr(f, "__code__")))
        if more == names:
            return names
        names = more


def _is_editable(space: Any) -> bool:
    name = space.__name__ if isinstance(space, types.ModuleType) else space.__module__
    module = space if isinstance(space, types.ModuleType) else sys.modules.get(name)
    # A notebook's classes have no file, and those of an experiment may have lost their module.
    return name == "__main__" or module is None or not is_installed(vars(module).get("__file__"))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


@functools.lru_cache(4096)
def _names(code: types.CodeType) -> frozenset[str]:
    return frozenset(name for each in _nested(code) for name in each.co_names)


def _imports(code: types.CodeType) -> list[str]:
    return [str(value) for name, value in _operations(code) if name == "IMPORT_NAME" and value]


def _instructions(code: types.CodeType, docstring: str | None) -> list[str]:
    return [repr([(name, value) for name, value in _operations(code)])]


@functools.lru_cache(4096)
def _operations(code: types.CodeType) -> list[tuple[str, Any]]:
    """The bytecode of a function and those inside it, with values in place of their indices."""

    def operand(value: Any) -> Any:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return None if isinstance(value, types.CodeType) else value

    operations = (one for each in _nested(code) for one in dis.get_instructions(each))
    return [(one.opname, operand(one.argval)) for one in operations if one.opname != "NOP"]
