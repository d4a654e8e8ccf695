"""The results, messages and exit codes of embed_text and generate, on small stand-in models.

Usage: text_models.py EMBED_TEXT GENERATE
"""

import json
import math
import os
import random
import sys
import tempfile
from pathlib import Path

from expect import expect
from tiny_onnx import FLOAT, INT64, constant, node, port, write_model

EMBED, GENERATE = (Path(program).resolve() for program in sys.argv[1:])
WORDS = 7
noise = random.Random(1)
TABLE = [[noise.uniform(-1, 1) for _ in range(WORDS)] for _ in range(WORDS)]
CONSTANTS = [
    constant("table", [WORDS, WORDS], [value for row in TABLE for value in row]),
    *(constant(f"axis{axis}", [1], [axis], INT64) for axis in (1, 2)),
]


def ids_port(name):
    return port(name, ["batch", "all" if name == "attention_mask" else "tokens"], INT64)


def write(name, text):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def sum_of(ids):
    return [sum(column) for column in zip(*(TABLE[one] for one in ids), strict=True)]


def check_embed_text():
    """A token's output is its row of the table, times the sentence's length by the mask."""
    nodes = [
        node("Gather", ["table", "input_ids"], "rows"),
        node("Cast", ["attention_mask"], "mask", to=FLOAT),
        node("ReduceSum", ["mask", "axis1"], "length"),
        node("Unsqueeze", ["length", "axis2"], "factor"),
        node("Mul", ["rows", "factor"], "y"),
    ]
    inputs = [ids_port(name) for name in ("attention_mask", "token_type_ids", "input_ids")]
    model = write_model(Path("encoder.onnx"), nodes, inputs, [port("y")], CONSTANTS)
    sentences = [[1, 2, 3], [4, 5, 6, 6, 1], [2], [3, 2, 1, 1]]
    query, *others = map(sum_of, sentences)
    cosines = [
        sum(a * b for a, b in zip(query, one, strict=True)) / math.hypot(*query) / math.hypot(*one)
        for one in others
    ]
    clean = "".join(" ".join(map(str, ids)) + f"  # #{ids[0]}\n" for ids in sentences)
    saved = "\ufeff1;2;3;;\r\n[4, 5, 6, 6, 1]\r\n2,,\r\n3\t2\t1\t1\r\n;;\r\n# the end"
    for text, batch in ((saved, "2"), (clean, "1"), (clean, "32")):
        output = expect(0, "", EMBED, model, write("ids.txt", text), "--batch", batch, "--json")
        ranking = json.loads(output)["ranking"]
        order = sorted(range(3), key=lambda index: -cosines[index])
        assert [one["line"] - 2 for one in ranking] == order
        assert all(abs(one["similarity"] - cosines[one["line"] - 2]) < 1e-6 for one in ranking)
    expect(0, "line 3  #2\n", EMBED, model, "ids.txt")
    for text, message in [
        ("ids\n1 2\n3", 'line 1: "ids" is no token id'),
        ("1 2\n3.5", 'line 2: "3.5" is no token id'),
        ("1 2\n-1", '"-1" is no token id'),
        ("1 2\r3 4\r5", "a line feed after each line"),
        ("1 2\n3".encode("utf-16"), "as UTF-8"),
        ("\n# nothing", "no token ids"),
        ("1 2", "no sentence to rank"),
        ("1 2 3\n2 7", "line 2, with 2 tokens"),
    ]:
        expect(1, message, EMBED, model, write("bad.txt", text))
    expect(1, "cannot read", EMBED, model, "missing.txt")
    expect(2, "TOKENS", EMBED, model)
    expect(1, "token_type_ids", GENERATE, model, "ids.txt")


def check_generate():
    """The cache holds the tokens' and the positions' rows. The logits are their sum's sines."""
    cache = "past_key_values.0.key"
    nodes = [
        node("Gather", ["table", "input_ids"], "rows"),
        node("Gather", ["table", "position_ids"], "places"),
        node("Add", ["rows", "places"], "both"),
        node("Unsqueeze", ["both", "axis1"], "new"),
        node("Concat", [cache, "new"], "present.0.key", axis=2),
        node("ReduceSum", ["present.0.key", "axis2"], "sum", keepdims=0),
        node("Sin", ["sum"], "logits"),
    ]
    inputs = [ids_port(name) for name in ("input_ids", "attention_mask", "position_ids")]
    inputs.append(port(cache, ["batch", 1, "past", WORDS]))
    outputs = [port("logits"), port("present.0.key")]
    model = write_model(Path("decoder.onnx"), nodes, inputs, outputs, CONSTANTS)
    texts = [[1, 2, 3], [5]]
    for ids in texts:
        for _ in range(4):
            logits = [math.sin(value) for value in sum_of([*ids, *range(len(ids))])]
            ids.append(logits.index(max(logits)))
    command = [GENERATE, model, write("ids.txt", "1 2 3\n\n5 # text\n"), "--count"]
    assert json.loads(expect(0, "", *command, "4", "--json"))["ids"] == texts
    stop = str(texts[0][3])
    until_stop = ["--count", "1000000", "--stop", stop, "--threads", "2"]
    assert (
        expect(0, "", GENERATE, model, write("one.txt", "1 2 3"), *until_stop) == f"1 2 3 {stop}\n"
    )
    expect(1, "line 1, after 8 tokens", *command, "6")
    expect(2, "--count", *command, "0")
    expect(1, "position_ids", EMBED, model, "ids.txt")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    check_embed_text()
    check_generate()
