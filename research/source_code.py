"""Python source as a member's identity counts it: statements, without comments or docstrings."""

import ast
import functools
import hashlib
import pathlib
import textwrap
from types import ModuleType


def statements(source: str | bytes) -> str:
    tree = ast.parse(source if isinstance(source, bytes) else textwrap.dedent(source))
    for node in ast.walk(tree):
        has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_body and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)


@functools.cache
def package_digest(package: ModuleType) -> str:
    """A hash of all its files, as they were when this was first asked."""
    files = sorted(pathlib.Path(package.__path__[0]).rglob("*.py"))
    return hashlib.sha256("\n".join(statements(f.read_bytes()) for f in files).encode()).hexdigest()
