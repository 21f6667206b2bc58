"""Record the public names and their signatures, and tell what has gone from such a record.

To record a new release, check that release out, and run this from the root::

    PYTHONPATH=tests python -c "from released.surface import write; write()"

That makes ``data/<version>/names.json``, after ``stored.write``. Never write one again.
In it, ``"(...)"`` is a callable whose parameters are NumPy's or Python's, and ``""`` is a value.
"""

import ast
import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module
from inspect import Parameter

import numpy as np
from released.public import PUBLIC_MODULES, public_objects
from released.samples import SAMPLES
from released.stored import DATA

import arrayproto as ap

# Users get these from public functions, though their types have no public name.
RESULTS = {
    "a tracked array": SAMPLES["tracked"].build,
    "a quantised array": SAMPLES["quantized"].build,
    "an event": SAMPLES["event"].build,
    "a registration": SAMPLES["registration"].build,
    "a profile": ap.profile,
    "an array function": lambda: ap.array_function(lambda x: x),
    "an expression's error": SAMPLES["error-expression"].build,
    "a checkpoint's error": SAMPLES["error-checkpoint"].build,
    "an export's error": SAMPLES["error-export"].build,
}

# These serve Python or the library itself, and users do not call them.
_INTERNAL = """of concrete
    __abstractmethods__ __annotations__ __class_getitem__ __dataclass_fields__
    __dataclass_params__ __del__ __delattr__ __dict__ __doc__ __firstlineno__ __getattr__
    __getnewargs__ __getstate__ __init__ __init_subclass__ __match_args__ __module__ __new__
    __orig_bases__ __reduce__ __replace__ __setattr__ __setstate__ __signature__ __slots__
    __slotnames__ __static_attributes__ __weakref__""".split()

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


def signature_of(function, is_method=False):
    parameters = list(inspect.signature(function).parameters.values())
    if is_method and parameters and parameters[0].kind in _POSITIONAL:
        del parameters[0]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _member_signature(kind, name):
    is_bound = isinstance(inspect.getattr_static(kind, name), classmethod | staticmethod)
    return signature_of(getattr(kind, name), is_method=not is_bound)


def _parameters(text):
    """Return the name, kind and default's source of each parameter in a signature."""
    args = ast.parse(f"def f{text}: pass").body[0].args
    first = [(a.arg, Parameter.POSITIONAL_ONLY) for a in args.posonlyargs]
    first += [(a.arg, Parameter.POSITIONAL_OR_KEYWORD) for a in args.args]
    named = [(a.arg, Parameter.KEYWORD_ONLY) for a in args.kwonlyargs]
    defaults = [None] * (len(first) - len(args.defaults)) + args.defaults + args.kw_defaults
    found = [(*p, d and ast.unparse(d)) for p, d in zip(first + named, defaults, strict=True)]
    rest = zip((args.vararg, args.kwarg), _VARIADIC, strict=True)
    return found + [(a.arg, kind, "()") for a, kind in rest if a]


def accepts(new, old):
    """Tell whether each call that fitted an old signature means the same under a new one."""
    new, old = _parameters(new), _parameters(old)
    left = list(new)
    for position, (name, kind, default) in enumerate(old):
        if kind in _VARIADIC:
            fits = [p for p in left if p[1] == kind]
            # A new parameter before *args would take one of them.
            if kind == Parameter.VAR_POSITIONAL and any(p[1] in _POSITIONAL for p in left):
                return False
        elif kind == Parameter.POSITIONAL_ONLY:
            fits = [p for p in new[position : position + 1] if p[1] in _POSITIONAL]
        else:
            places = new[position : position + 1] if kind in _POSITIONAL else left
            kinds = kind, Parameter.POSITIONAL_OR_KEYWORD
            fits = [p for p in places if p[0] == name and p[1] in kinds]
        if not fits or default not in (None, fits[0][2]):
            return False
        left.remove(fits[0])
    return all(default is not None for _, _, default in left)


def _fields(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def _attributes(name, value):
    """Return the public attributes that an instance has of its own."""
    short = name.rpartition(".")[2]
    if isinstance(value, type):
        value = SAMPLES[short].build() if short in SAMPLES and "Array" not in short else None
    return [key for key in getattr(value, "__dict__", ()) if not key.startswith("_")]


def _described(function, signature):
    if not callable(function):
        return ""
    origin = getattr(inspect.unwrap(function), "__module__", None) or ""
    text = signature() if origin.startswith("arrayproto") else "(...)"
    is_forwarded = text == "(...)" or [p[1] for p in _parameters(text)] == list(_VARIADIC)
    return "(...)" if is_forwarded else text


def _members(kind):
    found = {}
    for name in dir(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if name in _INTERNAL or owner.__module__ == "builtins":
            continue
        if not name.startswith("_"):
            found[name] = _described(
                getattr(kind, name, None), lambda n=name: _member_signature(kind, n)
            )
        elif name.endswith("__") or name == "_repr_html_":
            found[name] = "(...)" if callable(getattr(kind, name, None)) else ""
    return found


def _class_record(name, value, public):
    kind = value if isinstance(value, type) else type(value)
    bases, members = [], _members(kind)
    for base in kind.__mro__[1:-1]:
        if base.__module__ == "builtins":
            bases.append(f"builtins.{base.__name__}")
        elif base in public:
            bases.append(public[base])
            members = dict(sorted(members.items() - _members(base).items()))
    is_called = kind is value and kind is not ap.Array and not issubclass(kind, BaseException)
    record = {
        "call": is_called and signature_of(kind),
        "bases": bases,
        "fields": _fields(kind),
        "attributes": " ".join(a for a in _attributes(name, value) if a not in _fields(kind)),
        "forwarded": " ".join(key for key, text in members.items() if text == "(...)"),
        "properties": " ".join(key for key, text in members.items() if not text),
        "methods": {key: text for key, text in members.items() if text not in ("", "(...)")},
    }
    return {key: part for key, part in record.items() if part}


def write():
    public = {v: ".".join(key) for key, v in public_objects().items() if isinstance(v, type)}
    record = {}
    for module in map(import_module, PUBLIC_MODULES):
        is_drop_in = module.__name__.startswith("arrayproto.numpy")
        for short in sorted(getattr(module, "__all__", ())):
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if is_drop_in:
                if value is not getattr(import_module(module.__name__.partition(".")[2]), short):
                    record[name] = "(...)" if callable(value) else ""
            elif isinstance(value, type) and not issubclass(value, np.generic):
                record[name] = _class_record(name, value, public)
            else:
                record[name] = _described(value, lambda v=value: signature_of(v))
    record |= {name: _class_record(name, build(), public) for name, build in RESULTS.items()}
    with open(DATA / ap.__version__ / "names.json", "x") as file:
        print(json.dumps(record, indent=1), file=file)


# No program calls these. What the library does with our arrays is tested instead.
OTHER_LIBRARIES_HOOKS = {"__pandas_priority__"}


def broken(name, record):
    """Yield each way in which a name no longer offers what a record says."""
    if name in RESULTS:
        kind = type(value := RESULTS[name]())
    else:
        module, _, short = name.rpartition(".")
        if short not in import_module(module).__all__:
            yield f"{name} is not in __all__"
            return
        kind = value = getattr(import_module(module), short)
    entry = record[name]
    if entry == "(...)" and not callable(value):
        yield f"{name} cannot be called"
    call = entry.get("call", "") if isinstance(entry, dict) else entry
    if call not in ("", "(...)") and not accepts(now := signature_of(value), call):
        yield f"{name}{call} has become {now}"
    if isinstance(entry, dict):
        yield from _broken_in_class(name, value, kind, record)


def _broken_in_class(name, value, kind, record):
    entry, methods = record[name], {}
    bases, fields = entry.get("bases", []), entry.get("fields", [])
    for base in bases:
        if not issubclass(kind, pkgutil.resolve_name(base)):
            yield f"{name} is not a {base}"
    if _fields(kind)[: len(fields)] != fields:
        yield f"{name} has the fields {_fields(kind)}, not {fields}"
    if attributes := entry.get("attributes", "").split():
        instance = SAMPLES[name.rpartition(".")[2]].build() if kind is value else value
        yield from (f"{name} lacks {key}" for key in attributes if not hasattr(instance, key))
    for part in [record.get(base, {}) for base in reversed(bases)] + [entry]:
        methods |= dict.fromkeys(part.get("properties", "").split(), "")
        methods |= dict.fromkeys(part.get("forwarded", "").split(), "(...)")
        methods |= part.get("methods", {})
    for key, text in methods.items():
        if key in OTHER_LIBRARIES_HOOKS:
            continue
        if key not in dir(kind):
            yield f"{name} lacks {key}"
        elif text and not callable(getattr(kind, key)):
            yield f"{name}.{key} cannot be called"
        elif text not in ("", "(...)") and not accepts(now := _member_signature(kind, key), text):
            yield f"{name}.{key}{text} has become {now}"
