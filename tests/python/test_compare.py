"""`python -m sennit compare`: the whole command, its choice of inputs, and its verdicts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sennit
from numpy.testing import assert_array_equal
from sennit import __main__ as command
from sennit import _compare, _turn
from sennit._distance import distance
from sennit._inputs import complete_inputs, read_inputs

NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
TEXT = """(int64[batch, time] ids, int64[batch, time] mask)
          => (float[batch, time] y, int64[batch] count, int64[2, ?] places)
          <float[2] table = {0.5, 2}, int64[1] axes = {1}> {
            y = Gather(table, ids)
            count = ReduceSum<keepdims = 0>(mask, axes)
            places = NonZero(mask)
          }"""
QUICK = ["--threads", "1", "--rounds", "1", "--seconds", "0"]


def compare(*arguments, stdout=subprocess.PIPE):
    line = [sys.executable, "-m", "sennit", "compare", *QUICK, *arguments]
    return subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=300)


def report_of(*arguments):
    process = compare(*arguments, "--json")
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


def assert_refused(process, message):
    assert process.returncode == 1
    assert re.fullmatch(f"sennit: .*{message}.*\n", process.stderr)
    assert not process.stdout


@pytest.fixture
def save(tmp_path):
    def write(array, name="x.npy"):
        np.save(tmp_path / name, array)
        return tmp_path / name

    return write


def test_open_axes_integer_inputs_and_several_outputs_need_no_options(write_model):
    process = compare(write_model(TEXT))
    assert (process.returncode, process.stderr) == (0, "")
    for row in (
        r"ids +int64 \[1, 64\] +made up",
        r"y +float32 \[1, 64\] +0.0e\+00 +0.0e\+00 +agrees",
        r"places +int64 \[2, 64\] +- +- +agrees: equal",
        r"1 +[\d.]+ ms +[\d.]+ ms +[\d.]+ \([\d.]+ to [\d.]+\) +[\d.]+ ms, [\d.]+ ms",
    ):
        assert re.search(f"^{row}$", process.stdout, re.MULTILINE), process.stdout


def test_files_and_threads_reach_both_runtimes(write_model, save):
    mask = save(np.int32([[1, 0, 1], [0, 0, 1]]))
    report = report_of(write_model(TEXT), "--named-input", "mask", mask, "--threads", "2,1")
    assert report["inputs"] == [
        {"name": "ids", "type": "int64 [2, 3]", "is_made_up": True},
        {"name": "mask", "type": "int64 [2, 3]", "is_made_up": False},
    ]
    types = [output["type"] for output in report["outputs"]]
    assert types == ["float32 [2, 3]", "int64 [2]", "int64 [2, 3]"]
    assert [row["threads"] for row in report["times"]] == [2, 1]


def test_sequences_and_repeated_outputs_are_compared(write_model, save):
    graph = """(seq(float[2]) s, float x) => (seq(float[2]) t, float y, float y)
               { t = Identity(s) y = Neg(x) }"""
    file = save(np.float32([1, 2]))
    report = report_of(write_model(graph), "--input", file, "--named-input", "s", file)
    types = [output["type"] for output in report["outputs"]]
    assert types == ["float32 [2], float32 [2]", "float32 []"]


def test_an_output_that_differs_is_reported_and_fails(write_model):
    model = write_model("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }")
    process = compare(model, "--shape", "x", "100")
    assert process.returncode == 1
    assert "DIFFERS" in process.stdout
    assert process.stderr == 'sennit: these outputs differ from ONNX Runtime\'s: "y".\n'
    assert report_of(model, "--axis", "n", "100", "--tolerance", "2")["outputs"][0]["agrees"]


def test_the_runtimes_take_turns_and_every_round_counts(write_model, monkeypatch):
    turns = []
    times = iter([1, 2, 10, 40, 100, 300] * 2)

    def take(turn):
        turns.append((turn.runtime, turn.threads))
        is_wrong = len(turns) == 9
        return _turn.Result([np.float32([is_wrong])], 0, next(times))

    monkeypatch.setattr(_compare, "take", take)
    monkeypatch.setattr(sys, "argv", ["sennit", "compare", str(write_model(NEGATE))])
    report = _compare.compare(command.parse_arguments())
    assert (
        turns == [(_turn.SENNIT, 1), (_turn.PEER, 1)] * 3 + [(_turn.SENNIT, 2), (_turn.PEER, 2)] * 3
    )
    row = report["times"][0]
    assert (row["median_ms"], row["peer_median_ms"], row["speedup"]) == (10, 40, 3)
    assert not report["outputs"][0]["agrees"]


def test_bad_input_gives_one_message_and_status_1(write_model, save, tmp_path):
    model = write_model(NEGATE)
    (tmp_path / "text.onnx").write_text("This is no model.")
    assert_refused(compare(tmp_path / "none.onnx"), "none.onnx")
    assert_refused(compare(tmp_path / "text.onnx", "--json"), "text.onnx")
    assert_refused(compare(tmp_path / "net.prototxt"), "must end in .onnx")
    assert_refused(compare(model, "--input", tmp_path / "none.npy"), "none.npy")
    assert_refused(compare(model, "--input", model), "is not a .npy file")
    assert_refused(compare(model, "--input", save(np.ones((2, 2)))), r"has shape \[2, 2\]")
    assert_refused(compare(model, "--shape", "x", "2,2"), r'made up: "x" float32 \[2, 2\]')
    assert_refused(compare(model, "--shape", "x", "2000000000,2000000000"), "too big")
    half = write_model("(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }")
    assert_refused(compare(half), '"x" is bfloat16')


def test_a_refusal_by_onnx_runtime_names_it(write_model):
    model = write_model("(float[2] x) => (float[2] y) { y = Neg(x) unused = Unheard(x) }")
    assert_refused(compare(model), "ONNX Runtime cannot run the model: .*Unheard")


def test_a_missing_onnx_runtime_is_explained(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "argv", ["sennit", "compare", "model.onnx"])
    assert command.main() == 1
    assert "pip install onnxruntime" in capsys.readouterr().err


def test_a_full_disk_is_an_error(write_model):
    with Path("/dev/full").open("w") as full:
        assert_refused(compare(write_model(NEGATE), stdout=full), "cannot write to standard output")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "compare",
        "compare m.onnx --threads 0",
        "compare m.onnx --threads 1,",
        "compare m.onnx --rounds 0",
        "compare m.onnx --seconds inf",
        "compare m.onnx --tolerance nan",
        "compare m.onnx --shape x 1x3",
        "compare m.onnx --axis n 1 --axis n 2",
    ],
)
def test_a_wrong_command_line_has_status_2(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sennit", *line.split()])
    with pytest.raises(SystemExit, match="2"):
        command.main()


@pytest.fixture
def ports_of(write_model):
    return lambda inputs: sennit.Model(
        write_model(f"({inputs}) => (int64 y) {{ y = Size(x) }}")
    ).inputs


def test_open_axes_get_usual_extents_unless_the_user_gives_some(ports_of):
    ports = ports_of("float[n, channels, ?, ?] x, int64[n, time] ids, bool[2, time] mask")

    def chosen(shapes, axes):
        return [a.shape for (a,) in complete_inputs(ports, {}, shapes, axes).values()]

    assert chosen({}, {}) == [(1, 3, 224, 224), (1, 64), (2, 64)]
    assert chosen({"mask": (2, 7)}, {"n": 5}) == [(5, 3, 224, 224), (5, 7), (2, 7)]


def test_made_up_values_suit_their_inputs(ports_of):
    ports = ports_of("float16[99] x, uint8[9999] image, int32[99] ids, int64[99] mask, int64 n")
    inputs = complete_inputs(ports, {}, {}, {})
    assert [a.dtype for (a,) in inputs.values()] == [port.dtype for port in ports]
    ranges = [(round(a.min()), round(a.max())) for (a,) in inputs.values()]
    assert ranges == [(0, 1), (0, 255), (0, 1), (1, 1), (1, 1)]


@pytest.mark.parametrize(
    ("given", "shapes", "axes", "message"),
    [
        ({}, {}, {}, '"w" declares no shape'),
        ({}, {"v": (1,)}, {}, 'no input "v"; the inputs are "x", "w"'),
        ({}, {}, {"m": 1}, 'no axis "m"; the named axes are "n"'),
        ({}, {"x": (2,)}, {"n": 3}, '--axis makes "n" 3, but in "x" it is 2'),
        ({"x": [np.ones(2)]}, {"x": (2,)}, {}, "both a file and a --shape"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(ports_of, given, shapes, axes, message):
    with pytest.raises(sennit.Error, match=message):
        complete_inputs(ports_of("float[n] x, float[] w"), given, shapes, axes)


def test_a_file_may_have_any_order_and_a_wider_type(ports_of, save):
    values = np.array([[1, 2, np.nan], [4, -np.inf, 0.1]])
    file = save(np.asfortranarray(values.astype(">f8")))
    (array,) = read_inputs(ports_of("float[2, 3] x"), [file], [])["x"]
    assert array.flags.c_contiguous
    assert_array_equal(array, values.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("declared", "array", "message"),
    [
        ("int64", np.float32([1.5]), "holds float32"),
        ("uint8", np.int64([256]), "holds 256"),
        ("uint64", np.int64([-1]), "holds -1"),
        ("bool", np.int64([2]), "holds 2"),
        ("float", np.float64([1e300]), r"holds 1e\+300"),
        ("float", np.complex64([1j]), "holds complex64"),
        ("float", np.array([None]), "is not a .npy file of numbers"),
    ],
)
def test_a_file_whose_values_would_change_is_refused(ports_of, save, declared, array, message):
    with pytest.raises(sennit.Error, match=message):
        read_inputs(ports_of(f"{declared}[1] x"), [save(array)], [])


def test_too_many_files_are_refused(ports_of, save):
    ports, file = ports_of("float[1] x"), save(np.ones(1))
    with pytest.raises(sennit.Error, match="2 inputs are given"):
        read_inputs(ports, [file, file], [])
    with pytest.raises(sennit.Error, match="given twice"):
        read_inputs(ports, [file], [("x", file)])


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        (np.float32([1.00005]), np.float32([1]), True),
        (np.float32([1.0002]), np.float32([1]), False),
        (np.float16([1.002]), np.float16([1]), True),
        (np.float32([5e-7]), np.float32([0]), True),
        (np.float32([5e-6]), np.float32([0]), False),
        (np.float64([2e200]), np.float64([1e200]), False),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1]), True),
        (np.float32([np.nan, 2]), np.float32([np.nan, 1]), False),
        (np.float32([np.nan]), np.float32([1]), False),
        (np.float32([np.inf]), np.float32([-np.inf]), False),
        (np.int64([2**62 + 1]), np.int64([2**62]), False),
        (np.float32([1, 1]), np.float32([[1, 1]]), False),
        (np.float32([1]), np.float64([1]), False),
        (np.float32([]), np.float32([]), True),
    ],
)
def test_the_verdict_follows_the_tolerance(ours, theirs, agrees):
    assert distance([ours], [theirs], None).agrees is agrees


def test_the_error_is_relative_in_the_2_norm():
    found = distance([np.float32([3, 4.5])], [np.float32([3, 4])], None)
    assert (found.relative_error, found.largest_difference) == (0.1, 0.5)


@pytest.mark.parametrize("name", ["squeezenet", "silero_vad_op15"])
def test_trained_models_agree(name):
    folder = Path(os.environ.get("SENNIT_DATA", "data"), "onnx", name)
    if not folder.exists() and os.environ.get("SENNIT_REQUIRE_DATA") != "1":
        pytest.skip(f"{folder} is missing")
    files = [part for file in sorted(folder.glob("input_*.npy")) for part in ("--input", file)]
    report = report_of(folder / "model.onnx", *files)
    assert all(output["relative_error"] < 1e-4 for output in report["outputs"])
