"""Loading a model, and what a run takes, gives and refuses."""

import importlib.metadata
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import sennit
from numpy.testing import assert_allclose, assert_array_equal

NEGATE = "(float[rows, ?] x) => (float[rows, ?] y) { y = Neg(x) }"
SUBTRACT = "(float[2] a, float[2] b) => (float[2] z, float[2] y) { z = Sub(a, b) y = Neg(a) }"
TYPES = ["float16", "float32", "float64", "bool", ml_dtypes.bfloat16]
TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
X = np.arange(12, dtype=np.float32).reshape(3, 4)
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def load(write_model):
    return lambda graph, **options: sennit.Model(write_model(graph), **options)


def test_the_version_is_that_of_the_package():
    assert sennit.__version__ == importlib.metadata.version("sennit")


def test_the_environment_caps_the_instruction_set(monkeypatch):
    monkeypatch.setenv("SENNIT_ISA", "portable")
    assert sennit.instruction_set() == "portable"


def test_a_model_tells_what_its_file_declares(load):
    model = load("(int64[batch, ?, 3] ids, float[] any) => (int64 y) { y = Size(ids) }", threads=3)
    ports = [(port.name, port.dtype, port.shape) for port in model.inputs + model.outputs]
    assert ports == [
        ("ids", "int64", ("batch", None, 3)),
        ("any", "float32", None),
        ("y", "int64", ()),
    ]
    assert repr(model.inputs[0]) == "Port(name='ids', dtype='int64', shape=('batch', None, 3))"
    assert model.metadata == {"producer_name": "tests"}
    assert model.threads == 3


def test_threads_are_started_only_when_asked_for(load):
    assert load(NEGATE).threads == 1
    assert 1 <= load(NEGATE, threads=None).threads <= os.cpu_count()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_product_matches_float64(load, threads):
    model = load(
        "(float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }", threads=threads
    )
    generator = np.random.default_rng(1)
    for m, k, n in ((1, 1, 1), (67, 130, 45), (200, 300, 129)):
        a, b = generator.random((m, k), np.float32), generator.random((k, n), np.float32)
        assert_allclose(model.run(a, b)["y"], a.astype(float) @ b.astype(float), rtol=2e-5)


def test_inputs_go_in_order_or_by_name_and_outputs_keep_their_order(load):
    model = load(SUBTRACT)
    for outputs in (model.run(A, B), model.run(b=B, a=A), model.run(A, b=B)):
        assert [(name, list(y)) for name, y in outputs.items()] == [("z", [4, 5]), ("y", [-5, -7])]


@pytest.mark.parametrize("name", ["input.1", "self", "größe"])
def test_any_name_can_be_given(load, name):
    model = load(f'(float[2] "{name}") => (float[2] y) {{ y = Neg("{name}") }}')
    assert_array_equal(model.run(**{name: A})["y"], -A)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_goes_in_and_comes_out_with_its_values(load, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    name = onnx.TensorProto.DataType.Name(code).lower()
    model = load(
        f"({name}[4] x, double[4] w) => (double[4] wide, {name}[4] y)"
        f"{{ wide = Cast<to = 11>(x) y = Cast<to = {code}>(w) }}"
    )
    signed = not name.startswith("uint")
    x = np.array([0, 1, -96 if signed else 200, 127]).astype(dtype)
    outputs = model.run(x, x.astype(np.float64))
    assert model.inputs[0].dtype == x.dtype
    assert_array_equal(outputs["wide"], x.astype(np.float64), strict=True)
    assert (outputs["y"].dtype, outputs["y"].tobytes()) == (x.dtype, x.tobytes())


def test_scalars_and_empty_arrays_keep_their_shapes(load):
    model = load("(float[] x) => (float[] y) { y = Neg(x) }")
    for x in (np.float32(3), np.array(3, np.float32), np.zeros((2, 0, 3), np.float32)):
        assert_array_equal(model.run(x)["y"], np.asarray(-x), strict=True)


def test_contiguous_views_and_read_only_mappings_are_read_rightly(load, tmp_path):
    np.save(tmp_path / "x.npy", X)
    model = load(NEGATE)
    for x in (X[1:], X[::-1][:1], X[:1, 1:].T, np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert_array_equal(model.run(x)["y"], -x)


def test_sequences_are_lists(load):
    model = load("(seq(float[2]) s, float[2] x) => (seq(float[2]) t) { t = SequenceInsert(s, x) }")
    assert model.inputs[0].is_sequence
    for given in ([], [A], (A, -A)):
        result = model.run(given, B)["t"]
        assert isinstance(result, list)
        assert_array_equal(result, [*given, B])
    with pytest.raises(TypeError, match=r'"s" has the Python type .*ndarray, but must be a list'):
        model.run(A, B)


def test_an_absent_optional_value_is_none(load):
    model = load("(optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }")
    assert model.inputs[0].is_optional
    assert model.run()["y"] is None
    assert model.run(None)["y"] is None
    assert_array_equal(model.run(A)["y"], A, strict=True)


def test_an_empty_optional_sequence_is_not_taken_as_absent(load):
    model = load("(optional(seq(float[2])) x) => (bool y) { y = OptionalHasElement(x) }")
    assert [model.run(x)["y"] for x in (None, [A])] == [False, True]
    with pytest.raises(sennit.Error, match="is an empty list"):
        model.run([])


def test_a_constant_that_is_also_an_input_can_be_replaced(load):
    model = load("(float[2] a, float[2] b = {3, 3}) => (float[2] y) { y = Sub(a, b) }")
    assert_array_equal(model.run(A)["y"], A - 3)
    assert_array_equal(model.run(A, b=B)["y"], A - B)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.astype(np.float64), "is float64, but must be float32"),
        (X.view(np.int32), "is int32, but must be float32"),
        (X.astype(np.complex64), "is complex64, but a model takes only"),
        (X.astype(object), "is object, but a model takes only"),
        (X.astype("U2"), "is <U2, but a model takes only"),
        (X.view([("field", np.float32)]), "but a model takes only"),
        (X.astype(ml_dtypes.float8_e4m3fn), "is float8_e4m3fn, but a model takes only"),
        (X.ravel(), r"has shape \[12\], but must have \[-1, -1\]"),
        (X.T, "is not C-contiguous.*ascontiguousarray"),
        (X[:, ::2], "is not C-contiguous"),
        (X[::-1], "is not C-contiguous"),
        (np.broadcast_to(X[0], (3, 4)), "is not C-contiguous"),
        (X.astype(X.dtype.newbyteorder()), "is byte-swapped"),
        (np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4), "is not aligned"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(load, x, message):
    model = load(NEGATE)
    with pytest.raises(sennit.Error, match=f'the input "x" .*{message}') as caught:
        model.run(x)
    assert caught.value.code == "invalid_argument"
    assert_array_equal(model.run(X)["y"], -X)


def test_bools_that_are_not_0_or_1_are_refused(load):
    model = load("(bool[2] x) => (bool[2] y) { y = Not(x) }")
    x = np.uint8([0, 255]).view(bool)
    with pytest.raises(sennit.Error, match="bytes other than 0 and 1"):
        model.run(x)
    assert_array_equal(model.run(x.view(np.uint8) != 0)["y"], [True, False])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.tolist(), "list, but must be a NumPy array"),
        (1.5, "float, but must be a NumPy array"),
        (None, "NoneType, but must be a NumPy array"),
        ({"x": X}, r"write run\(\*\*inputs\)"),
        (np.ma.masked_less(X, 3), "an array without a mask"),
    ],
)
def test_what_is_no_array_is_a_type_error(load, x, message):
    with pytest.raises(TypeError, match=f'the input "x" .*{message}'):
        load(NEGATE).run(x)


@pytest.mark.parametrize(
    ("in_order", "by_name", "message"),
    [
        ([A], {}, 'takes 2: "a", "b"'),
        ([A, B, B], {}, "3 inputs are given, but the model takes 2"),
        ([A], {"c": B}, 'there is no input "c"; the inputs are "a", "b"'),
        ([A], {"a": B}, '"a" is given both in order and by name'),
        ([A], {"": B}, "name is empty"),
    ],
)
def test_wrong_names_and_counts_are_refused(load, in_order, by_name, message):
    with pytest.raises(sennit.Error, match=message):
        load(SUBTRACT).run(*in_order, **by_name)


def test_a_model_runs_again_after_an_error_in_mid_run(load):
    model = load("(float[2] x, int64[100] i) => (float[100] y) { y = Gather(x, i) }", threads=2)
    with pytest.raises(sennit.Error, match="Gather"):
        model.run(A, np.full(100, 2))
    assert_array_equal(model.run(A, np.full(100, 1))["y"], 7)


def test_each_kind_of_bad_file_has_its_code(write_model, tmp_path):
    whole = write_model(NEGATE)
    cut = tmp_path / "cut.onnx"
    cut.write_bytes(whole.read_bytes()[:40])
    unknown = write_model("(float[2] x) => (float[2] y) { y = Unheard(x) }")
    for path, code in (
        (tmp_path / "no.onnx", "io"),
        (cut, "malformed_file"),
        (unknown, "unsupported"),
    ):
        with pytest.raises(sennit.Error, match=path.name) as caught:
            sennit.Model(path)
        assert caught.value.code == code
        assert pickle.loads(pickle.dumps(caught.value)).code == code


@pytest.mark.parametrize("name", ["模型.onnx", os.fsdecode(b"\xff.onnx")])
def test_a_path_may_have_any_characters(write_model, tmp_path, name):
    with pytest.raises(sennit.Error, match=r"\.onnx"):
        sennit.Model(tmp_path / name)
    model = sennit.Model(str(write_model(NEGATE).rename(tmp_path / name)))
    assert_array_equal(model.run(X)["y"], -X)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threads": 0}, "workers is 0"), ({"precision": "fp16"}, "must be fp32 or bf16")],
)
def test_wrong_options_are_refused(load, options, message):
    with pytest.raises(sennit.Error, match=message):
        load(NEGATE, **options)


def test_weights_come_from_a_second_file(tmp_path):
    (tmp_path / "net.relay").write_text(
        '#[version = "0.0.5"]\n'
        "def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32]) { subtract(%x, %w) }"
    )
    header = b'{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    weights = tmp_path / "net.safetensors"
    weights.write_bytes(len(header).to_bytes(8, "little") + header + B.tobytes())
    model = sennit.Model(path=tmp_path / "net.relay", weights=weights)
    assert_array_equal(model.run(A)["output_0"], A - B)


def test_bf16_rounds_the_middle_layers_where_the_cpu_has_it(write_model):
    generator = np.random.default_rng(2)
    x, w = generator.random((2, 64, 64), np.float32)
    graph = f"""(float[64, 64] x) => (float[64, 64] y)
                <float[64, 64] w = {{{", ".join(map(str, w.ravel()))}}}>
                {{ a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }}"""
    path = write_model(graph)
    exact, rounded = (sennit.Model(path, precision=p).run(x)["y"] for p in ("fp32", "bf16"))
    assert_allclose(rounded, exact, rtol=1e-2)
    if sennit.instruction_set() == "avx512" and "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        assert not np.array_equal(rounded, exact)
