"""The rules of docs/architecture.md that import-linter and mypy cannot check."""

import ast
import re
import tomllib
from pathlib import Path

from support import run_python

import arrayproto as ap

PACKAGE = Path(ap.__file__).parent
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
LAYERS = SETTINGS["tool"]["importlinter"]["contracts"][0]["layers"]
HEIGHTS = {name: -depth for depth, layer in enumerate(LAYERS) for name in layer.split(" : ")}


def nodes(*kinds):
    """Yield the nodes of some kinds, each with its file and that file's top-level entry."""
    for path, tree in TREES.items():
        entry = path.parts[0].removesuffix(".py")
        yield from ((entry, path, node) for node in ast.walk(tree) if isinstance(node, kinds))


def is_any(annotation):
    return annotation is not None and ast.unparse(annotation) in ("Any", "Any | None")


def test_no_string_names_a_module_of_a_higher_layer():
    upward = [
        f"{path}:{node.lineno}"
        for entry, path, node in nodes(ast.Constant)
        if entry in HEIGHTS and (named := re.fullmatch(r"arrayproto\.(\w+)[\w.]*", str(node.value)))
        if HEIGHTS.get(named[1], HEIGHTS[entry]) > HEIGHTS[entry]
    ]
    assert upward == []


def test_only_the_core_reaches_into_an_array_or_makes_one():
    trespasses = [
        f"{path}:{node.lineno}"
        for entry, path, node in nodes(ast.Attribute)
        if entry != "core"
        if ast.unparse(node) == "object.__new__"
        or (
            node.attr in ("_view", "_storage", "_backend", "_base")
            and ast.unparse(node.value) != "self"
        )
    ]
    assert trespasses == []


def test_few_annotations_are_any():
    annotations = [node.annotation for _, _, node in nodes(ast.arg, ast.AnnAssign)]
    annotations += [node.returns for _, _, node in nodes(ast.FunctionDef)]
    annotations = [annotation for annotation in annotations if annotation is not None]
    assert sum(map(is_any, annotations)) <= 0.2 * len(annotations)


def test_no_field_of_the_core_or_a_runtime_is_any():
    untyped = [
        f"{path}:{field.lineno}"
        for entry, path, owner in nodes(ast.ClassDef)
        for field in ast.walk(owner)
        if entry in ("core", "runtime") and isinstance(field, ast.AnnAssign)
        if is_any(field.annotation)
        and (field in owner.body or isinstance(field.target, ast.Attribute))
    ]
    assert untyped == []


LOADED = """
    import sys
    {}
    print(*(name.removeprefix("arrayproto.") for name in sys.modules if "arrayproto." in name))
"""


def test_importing_the_drop_in_loads_no_array_type():
    loaded = run_python(LOADED.format("import arrayproto.numpy, arrayproto.frontend.cli")).split()
    assert {name.partition(".")[0] for name in loaded} == {"common", "frontend", "jit", "numpy"}


def test_work_on_the_cpu_loads_no_other_device_and_no_gradients():
    program = "import arrayproto as ap; (ap.wrap([1.0] * 300_000, 'cpu') * 2).sum()"
    loaded = run_python(LOADED.format(program)).split()
    unused = "autodiff nn ops.cupy ops.dask runtime.gpu runtime.dask runtime.wasm jit.render.gpu"
    assert "ops.fused" in loaded
    assert [name for name in loaded if name.startswith(tuple(unused.split()))] == []


def test_the_registry_does_not_depend_on_the_order_of_imports():
    program = """
        import sys
        from importlib import import_module
        from arrayproto.common.errors import name_of
        from arrayproto.core import registry

        def register_once(scope, *functions, register=registry.register, **options):
            assert not any(registry.find(function, [scope]) for function in functions), functions
            return register(scope, *functions, **options)

        registry.register = register_once
        for package in sys.argv[1:]:
            import_module(f"arrayproto.ops.{package}")
        for scope in registry.Scope:
            found = registry.entries([scope]).items()
            print(scope, sorted((name_of(function), entry[1:]) for function, entry in found))
    """
    packages = "fused composed cupy dask portable_gpu".split()
    forwards = run_python(program, *packages)
    assert "numpy.matmul" in forwards
    assert run_python(program, *reversed(packages)) == forwards
