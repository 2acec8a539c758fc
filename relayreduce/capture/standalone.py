"""Rewrites a script so that it runs its failing part alone, and ends in that part's own exception."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from relayreduce.capture.messages import Complaint
from relayreduce.python_syntax import syntax_tree

_UNDER_PYTEST = """
def run_test():
    import pytest

    errors = []

    class Plugin:
        def pytest_exception_interact(self, call):
            errors.append(call.excinfo.value)

    options = ["--assert=plain", "--capture=no", "-p", "no:cacheprovider", *{plugins!r}]
    code = pytest.main([__file__ + {test!r}, *options], [Plugin()])
    raise errors[0] if errors else SystemExit(int(code))


if __name__ == "__main__":
    run_test()
"""


def _with_test_run(tree: ast.Module, test: str, plugins: list[str]) -> None:
    """A test without parameters needs no pytest."""
    tree.body = [
        x for x in tree.body if not (isinstance(x, ast.If) and "__main__" in ast.unparse(x.test))
    ]
    plain = (x.name for x in tree.body if isinstance(x, ast.FunctionDef) and not x.args.args)
    running = (
        f"{test}()" if test in plain else _UNDER_PYTEST.format(test=f"::{test}", plugins=plugins)
    )
    tree.body += syntax_tree(running).body


def _with_exit_after(tree: ast.Module, line: int) -> None:
    blocks = [x for node in ast.walk(tree) for _, x in ast.iter_fields(node) if isinstance(x, list)]
    for block in reversed(blocks):
        for at, node in enumerate(block):
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
                block.insert(at + 1, syntax_tree("raise SystemExit").body[0])
                return


def standalone(text: str, complaint: Complaint | None, plugins: list[str]) -> Iterator[str]:
    """Yields the script's texts to try.

    Where TVM calls the failing function, the first text exits after the failing statement. Otherwise a fixed TVM would
    go on with what is left of that function.
    """
    is_called_back = complaint is not None and complaint["is_called_back"]
    for exits in (True, False) if is_called_back else (False,):
        tree = syntax_tree(text)
        if complaint is not None and exits:
            _with_exit_after(tree, complaint["line"])
        if complaint is not None and complaint["test"]:
            _with_test_run(tree, complaint["test"], plugins)
        yield ast.unparse(tree) + "\n"
