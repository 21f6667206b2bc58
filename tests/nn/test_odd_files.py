"""Checkpoints with rare dtypes, deep structures or damage."""

import json
import sys
from importlib import import_module

import numpy as np
import pytest
import safetensors
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from support import assert_same

import arrayproto as ap
from arrayproto import nn, optim

FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu".split()
PLAIN = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd.safetensors"


@pytest.fixture
def torch():
    pytest.importorskip("ml_dtypes")
    module = pytest.importorskip("torch")
    import_module("safetensors.torch")
    return module


def write_tensor(path, dtype, shape, size):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))


def is_known(dtype, size, path):
    """Tell whether this release of safetensors has a dtype, of which four take so many bytes."""
    write_tensor(path, dtype, [4], size)
    try:
        with safe_open(path, "np"):
            return True
    except SafetensorError:
        return False


def write_ours(path, **texts):
    metadata = {"arrayproto": "1", "structure": "null", "random": "null"} | texts
    tensors = {"a": np.ones(2, "i1"), "b": np.ones(3, "f")}
    save_file(tensors, path, {name: text for name, text in metadata.items() if text is not None})


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


@pytest.mark.parametrize("name", [*FLOAT8, "bfloat16"])
def test_every_value_of_a_narrow_float_is_pytorchs_and_is_saved_again(name, path, torch):
    others, dtype = sys.modules["safetensors.torch"], getattr(torch, name)
    bits = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").reshape(16, -1)
    tensor = torch.from_numpy(bits).view(dtype)
    others.save_file({"first": torch.ones(3), "w": tensor}, path)
    loaded = ap.load(path)["w"]
    assert loaded.dtype.name == name
    np.testing.assert_array_equal(np.asarray(loaded.astype("f")), tensor.float().numpy())
    ap.save({"w": loaded}, path)
    again = others.load_file(path)["w"]
    assert again.dtype == dtype
    assert torch.equal(again.view(torch.uint8), tensor.view(torch.uint8))


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_loads_into_a_model(name, path, torch):
    state = {"weight": torch.tensor([[0.5, 3.0, 7.0]]), "bias": torch.tensor([2.0])}
    state = {key: value.to(getattr(torch, name)) for key, value in state.items()}
    sys.modules["safetensors.torch"].save_file(state, path)
    model = ap.load(path, nn.Linear(3, 1))
    assert_same(model.weight.detach(), state["weight"].float().numpy())


def test_float4_is_unpacked_as_pytorch_unpacks_it(path, torch):
    from torch.onnx._internal.exporter._type_casting import unpack_float4x2_as_uint8

    packed = torch.arange(256).to(torch.uint8).reshape(8, 32).view(torch.float4_e2m1fn_x2)
    sys.modules["safetensors.torch"].save_file({"w": packed}, path)
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "f")
    expected = np.concatenate([sizes, -sizes])[unpack_float4x2_as_uint8(packed)]
    assert_same((loaded := ap.load(path)["w"]).astype("f"), expected)
    with pytest.raises(ValueError, match=r"cannot save.*float4_e2m1fn"):
        ap.save(loaded, path)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_numpys_dtypes_load_without_ml_dtypes(shape, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    codes = PLAIN + ["c8"] * is_known("C64", 32, path)
    tensors = {code: np.resize(np.arange(1, 7), shape).astype(code) for code in codes}
    save_file(tensors, path)
    loaded = ap.load(path)
    assert list(loaded) == sorted(tensors)
    for code, values in tensors.items():
        assert_same(loaded[code], values)


@pytest.mark.parametrize(
    ("dtype", "size", "message"),
    [
        ("F6_E2M3", 3, "'w' from .*odd.safetensors: the dtype F6_E2M3 is not supported"),
        ("F6_E3M2", 3, "F6_E3M2 is not supported"),
        ("F7", 4, "F7"),
        ("F8_E5M2", 4, r"F8_E5M2 needs ml_dtypes.*arrayproto\[bfloat16\]"),
        ("BF16", 8, "BF16 needs ml_dtypes"),
    ],
)
def test_a_dtype_that_cannot_be_loaded_is_named(dtype, size, message, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    if np.lib.NumpyVersion(safetensors.__version__) < "0.8.0" and not is_known(dtype, size, path):
        message = f"that safetensors {safetensors.__version__} can read"
    write_tensor(path, dtype, [4], size)
    with pytest.raises(ap.CheckpointError, match=message):
        ap.load(path)


@pytest.mark.parametrize(("shape", "size"), [([5], 4), ([-1], 4), ([1] * 99, 1), ([0, 2**63], 0)])
def test_an_impossible_shape_is_refused(shape, size, path):
    write_tensor(path, "U8", shape, size)
    with pytest.raises(ap.CheckpointError, match=r"odd\.safetensors"):
        ap.load(path)


def test_a_file_that_is_replaced_while_it_loads_is_read_whole(path, monkeypatch):
    def replace_and_open(*args):
        ap.save({"longer": np.zeros(9)}, path)
        return safe_open(*args)

    ap.save([np.ones(2)], path)
    monkeypatch.setattr("safetensors.safe_open", replace_and_open)
    assert ap.load(path)[0].tolist() == [1, 1]


def test_the_structure_is_plain_json_whatever_its_strings_hold(path):
    odd = '}{"\\é\n'
    ap.save({odd: [{}, (), odd, -np.inf], 1: (np.ones(1), [None, True])}, path)
    first = {"list": [{"dict": []}, {"tuple": []}, odd, -np.inf]}
    second = {"tuple": [{"array": "1.0"}, {"list": [None, True]}]}
    assert metadata_of(path)["structure"] == json.dumps({"dict": [[odd, first], [1, second]]})
    assert ap.load(path) == {odd: [{}, (), odd, -np.inf], 1: (1, [None, True])}
    for scalar in (odd, None, 2.5):
        ap.save(scalar, path)
        assert ap.load(path) == scalar


NESTINGS = {"list": lambda x: [x], "tuple": lambda x: (x,), "dict": lambda x: {0: x}}


def nested(value, depth, kind="list"):
    for _ in range(depth):
        value = NESTINGS[kind](value)
    return value


@pytest.mark.parametrize("kind", NESTINGS)
def test_save_and_load_have_a_limit_of_depth(kind, path):
    message = r"nested too deeply.* about \d+ levels"
    with pytest.raises(ap.CheckpointError, match=message):
        ap.save(nested(7, 100_000, kind), path)
    assert not list(path.parent.iterdir())
    ap.save(nested(7, 250, kind), path)
    assert ap.load(path) == nested(7, 250, kind)
    write_ours(path, structure='{"list": [' * 100_000 + "]}" * 100_000)
    with pytest.raises(ap.CheckpointError, match=message):
        ap.load(path)


def test_a_deep_target_is_restored(path):
    saved, model = nn.Linear(3, 2), nn.Linear(3, 2)
    ap.save(nested(saved, 250), path)
    ap.load(path, nested(model, 250))
    assert_same(model.weight.detach(), np.asarray(saved.weight.detach()))


class Selfish:
    def state_dict(self):
        return {"me": self}


def test_a_cycle_is_refused_but_a_repeat_is_not(path):
    shared = [1]
    ap.save([shared, shared], path)
    shared.append({"back": shared})
    with pytest.raises(ap.CheckpointError, match="contains itself"):
        ap.save({"a": shared}, path)
    with pytest.raises(ap.CheckpointError, match="contains itself"):
        ap.save(Selfish(), path)
    assert ap.load(path) == [[1], [1]]


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        (None, "lacks 'structure'"),
        ("", "Expecting value"),
        ('{"list": [1}', "Expecting ','"),
        ('{"list": []}}', "Extra data"),
        ('{"list": [', "Expecting value"),
        ('"{', "Unterminated string"),
        ("[1]", "is no dict, list"),
        pytest.param("[" * 10**6, "nested too deeply", id="brackets"),
        ('{"array": "c"}', "lacks 'c'"),
        ('{"quantized": [{"array": "a"}, {"array": "b"}]}', "shape mismatch"),
        *(
            (text, "is no dict, list")
            for text in """{} {"set":[]} {"list":"ab"} {"list":[],"tuple":[]} {"array":1}
                {"dict":["ab"]} {"dict":[[1]]} {"dict":[[null,1]]} {"quantized":[1,2]}
                {"quantized":[{"array":"a"}]} {"quantized":[{"array":"a"},"b"]}""".split()
        ),
    ],
)
def test_a_malformed_structure_is_refused_with_its_cause(structure, cause, path):
    write_ours(path, structure=structure)
    with pytest.raises(ap.CheckpointError, match=f"structure of .*odd.safetensors: .*({cause})"):
        ap.load(path)


def test_a_malformed_version_is_refused(path):
    write_ours(path, arrayproto="one")
    with pytest.raises(ap.CheckpointError, match=r"version of .*'one'"):
        ap.load(path)


NEGATIVE = json.dumps(np.random.PCG64(0).state | {"state": {"state": -1, "inc": 1}})


@pytest.mark.parametrize(
    "random",
    ["1", "{}", '{"bit_generator": "PCG64"}', NEGATIVE, pytest.param("[" * 10**6, id="brackets")],
)
def test_a_malformed_random_state_changes_nothing(random, path):
    parameters = list(nn.Linear(3, 2).parameters())
    ap.save(optim.SGD(parameters, 0.5), path)
    write_ours(path, structure=metadata_of(path)["structure"], random=random)
    with pytest.raises(ap.CheckpointError, match="random state of"):
        ap.load(path, optimizer := optim.SGD(parameters, 0.25))
    assert optimizer.param_groups[0]["lr"] == 0.25


def test_a_state_of_the_wrong_form_does_not_fit(path):
    optimizer = optim.SGD(nn.Linear(3, 2).parameters(), 0.5)
    (endless := []).append(endless)
    for state, target in [
        (optimizer.state_dict() | {"state": 1}, optimizer),
        ({"last_epoch": np.inf}, optim.StepLR(optimizer, 1)),
        ("text", endless),
    ]:
        ap.save(state, path)
        with pytest.raises(ap.CheckpointError, match="does not fit"):
            ap.load(path, target)
