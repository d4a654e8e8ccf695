"""The examples of docs/python.md run, and a type checker understands them and the stubs."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sennit import _core

PAGE = (Path(__file__).resolve().parents[2] / "docs/python.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
PROGRAMS = [text for language, text in BLOCKS if language == "python"]
# scripts/platforms/python has run the page's `pip install`.
COMMANDS = [text for language, text in BLOCKS if language == "sh" and not text.startswith("pip ")]

# Under --strict, mypy reports each `type: ignore` whose line is not an error.
TYPED = """
from pathlib import Path
from typing_extensions import assert_type

import numpy as np
import sennit

model = sennit.Model(Path("a.prototxt"), "a.caffemodel", threads=None, precision="bf16")
model.run(np.zeros(1), np.int64(1), past=[np.zeros(1)], state=None)
assert_type(model.inputs[0], sennit.Port)
assert_type(model.outputs[0].shape, tuple[int | str | None, ...] | None)
assert_type(model.metadata, dict[str, str])
assert_type(sennit.Error().code, str)
assert_type(sennit.__version__, str)
sennit.Model("a.onnx", precision="fp64")  # type: ignore[arg-type]
model.run({"x": np.zeros(1)})  # type: ignore[arg-type]
model.run()[0]  # type: ignore[index]
model.run()["y"].no_such_member  # type: ignore[union-attr]
"""


@pytest.fixture
def folder(write_model, tmp_path):
    """Holds the files that the page names."""
    graph = """(float[batch, 3, 32, 32] image) => (float[batch, 3] scores)
               { means = GlobalAveragePool(image) scores = Flatten(means) }"""
    write_model(graph).rename(tmp_path / "model.onnx")
    np.save(tmp_path / "image.npy", np.ones((1, 3, 32, 32), np.float32))
    return tmp_path


def test_every_block_is_checked():
    assert PROGRAMS and COMMANDS
    assert len(PROGRAMS) + len(COMMANDS) + 1 == PAGE.count("```") / 2


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_each_program_runs_and_prints_what_it_says(folder, program):
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    for promised in re.findall(r"^print\(.*  # (.*)", program, re.MULTILINE):
        assert promised in printed.splitlines()


@pytest.mark.parametrize("commands", COMMANDS, ids=range(len(COMMANDS)))
def test_each_command_runs(folder, commands):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env={**os.environ, "PATH": path}, check=True
    )


def test_the_stubs_accept_the_programs_and_refuse_mistakes(tmp_path):
    for number, program in enumerate([*PROGRAMS, TYPED]):
        (tmp_path / f"program_{number}.py").write_text(program)
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "."], cwd=tmp_path, check=True)


def test_the_stubs_have_every_public_name():
    def declared(scope):
        names = (getattr(node, "name", "_") for node in scope.body)
        return {name for name in names if not name.startswith("_")}

    def present(scope):
        return {name for name in vars(scope) if not name.startswith("_")}

    stubs = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    classes = {node.name: node for node in stubs.body if isinstance(node, ast.ClassDef)}
    assert declared(stubs) == present(_core)
    assert declared(classes["Model"]) == present(_core.Model)
    assert declared(classes["Port"]) == present(_core.Port)
