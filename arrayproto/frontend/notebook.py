"""``%load_ext arrayproto``: later cells run as a script does under ``arrayproto run``."""

import ast
import builtins
import sys
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from arrayproto.backends.api import evaluate
from arrayproto.common.hooks import Cause
from arrayproto.core.storage import materialise_all
from arrayproto.frontend.source import loading
from arrayproto.frontend.source.compiling import linked, unlinked
from arrayproto.numpy._modules import OUR_OWN

# The file names under which ``%timeit`` and ``%time`` compile their code.
_TIMED_IN_A_LOOP, _TIMED_ONCE = "<magic-timeit>", ("<timed exec>", "<timed eval>")

# Timed code finds `finish` under this name, which no namespace of the user's shows.
_FINISH = "_arrayproto_finish"


def finish(value: object = None) -> object:
    """Run all the work that is waiting, and return a value."""
    materialise_all(Cause.TIMED)
    return evaluate(value)


def _finishing(*value: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(_FINISH, ast.Load()), list(value), [])


def _finish_at_the_end(block: list[ast.stmt]) -> None:
    """Make a block do its work, also for a result that nobody keeps."""
    nodes: list[ast.AST] = [*block]
    for node in nodes:
        if isinstance(node, ast.Expr):
            node.value = _finishing(node.value)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            nodes += ast.iter_child_nodes(node)
    if not block or not isinstance(block[-1], ast.Expr):
        block.append(ast.Expr(_finishing()))


def _include_the_work(tree: Any, filename: str) -> None:
    """Have timed code wait for its own work, and for no earlier work."""
    if filename == _TIMED_IN_A_LOOP:
        # The function ends with reading the clock, the loop, reading it again, and returning.
        body = tree.body[0].body
        _finish_at_the_end(body[-3].body)
        body.insert(-4, ast.Expr(_finishing()))
    elif isinstance(tree, ast.Expression):
        tree.body = _finishing(tree.body)
    else:
        _finish_at_the_end(tree.body)
    ast.fix_missing_locations(tree)
    finish()


def _rewriting(compiler_type: Any) -> type:
    """Return a subclass of a shell's compiler, through which all cells and magics go."""

    def __call__(self: Any, source: Any, filename: str, *args: Any, **options: Any) -> CodeType:
        def compile_tree(tree: object) -> Any:
            return compiler_type.__call__(self, tree, filename, *args, **options)

        if not isinstance(source, ast.AST):
            return compile_tree(source)  # type: ignore[no-any-return]
        if filename in (_TIMED_IN_A_LOOP, *_TIMED_ONCE):
            _include_the_work(source, filename)
        return linked(unlinked(source, compile_tree, drop_in=True))

    return type(compiler_type.__name__, (compiler_type,), {"__call__": __call__})


def _rebind(names: dict[str, Any], replacements: dict[ModuleType, ModuleType]) -> None:
    modules = [(name, value) for name, value in names.items() if type(value) is ModuleType]
    names.update((name, replacements[old]) for name, old in modules if old in replacements)


def _drop_ins() -> dict[ModuleType, ModuleType]:
    names = (name for name in ("numpy", *OUR_OWN) if name in sys.modules)
    return {sys.modules[name]: import_module(f"arrayproto.{name}") for name in list(names)}


def load(shell: Any) -> None:
    """Start in an IPython shell. Where an earlier cell has imported NumPy, that is replaced too."""
    loading.start()
    shell.compile.__class__ = _rewriting(type(shell.compile))
    vars(builtins)[_FINISH] = finish
    _rebind(shell.user_ns, _drop_ins())


def unload(shell: Any) -> None:
    """Undo `load`. Arrays that are wrapped stay so."""
    loading.stop()
    shell.compile.__class__ = type(shell.compile).__base__
    _rebind(shell.user_ns, {ours: numpys for numpys, ours in _drop_ins().items()})
