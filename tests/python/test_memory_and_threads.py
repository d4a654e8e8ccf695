"""That nothing is copied, that outputs last, and that threads may share a model."""

import gc
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sennit
from numpy.testing import assert_array_equal

NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
SQUARE = "(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


def run_program(model, text):
    """Runs Python code in a new process, in which `path` is the model's file."""
    program = "import sys, numpy as np, sennit\npath = sys.argv[1]\n" + textwrap.dedent(text)
    process = subprocess.run(
        [sys.executable, "-c", program, model], capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


def test_runs_need_the_memory_of_one_output_and_no_more(write_model):
    growth = run_program(
        write_model(NEGATE),
        """
        def peak_bytes():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

        model = sennit.Model(path)
        x = np.ones(2**24, np.float32)
        before = peak_bytes()
        for _ in range(4):
            assert model.run(x)["y"][-1] == -1
        print((peak_bytes() - before) / x.nbytes)
        """,
    )
    # A copy of the input or of the output would make it 2, and a leak 4.
    assert 0.9 < float(growth) < 1.3


@pytest.mark.parametrize("size", [5, 2**20])  # on the heap, and on pages of its own
def test_outputs_outlive_later_runs_and_the_model(write_model, size):
    model = sennit.Model(write_model(NEGATE), threads=2)
    views = [model.run(np.full(size, i, np.float32))["y"][1:] for i in range(5)]
    del model
    gc.collect()
    for i, view in enumerate(views):
        assert_array_equal(view, -i)


def test_an_output_never_shares_memory_with_an_input_or_a_weight(write_model):
    graph = """(float[2] x) => (float[2] y, float[2] z) <float[2] w = {3, 4}>
               { y = Identity(x) z = Identity(w) }"""
    model = sennit.Model(write_model(graph))
    x = np.float32([1, 2])
    for output in model.run(x).values():
        output[:] = 0
    assert_array_equal(list(model.run(x).values()), [[1, 2], [3, 4]])


def test_a_run_keeps_no_reference_to_its_inputs(write_model):
    model = sennit.Model(write_model(NEGATE))
    x, wrong = np.ones(3, np.float32), np.ones(3)
    before = sys.getrefcount(x), sys.getrefcount(wrong)
    outputs = model.run(x)
    with pytest.raises(sennit.Error):
        model.run(wrong)
    assert (sys.getrefcount(x), sys.getrefcount(wrong)) == before
    assert_array_equal(outputs["y"], -1)


def test_other_threads_run_during_a_run(write_model):
    model = sennit.Model(write_model(SQUARE))
    x = np.ones((400, 400), np.float32)
    model.run(x)
    events = []

    def work():
        for _ in range(2000):
            if not events:
                model.run(x)
        events.append("the runs have ended")

    # No thread is now made to yield the GIL, so `start` returns early only if a run releases it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=work)
        thread.start()
        events.append("the main thread has run")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["the main thread has run", "the runs have ended"]


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_share_a_model_across_shapes_and_errors(write_model, threads):
    model = sennit.Model(write_model(SQUARE), threads=threads)

    def work(seed):
        generator = np.random.default_rng(seed)
        for size in generator.integers(2, 120, 40):
            x = generator.integers(-4, 5, (size, size))  # whose products are exact in float32
            assert_array_equal(model.run(x.astype(np.float32))["y"], x @ x)
            if size % 4 == 0:
                with pytest.raises(sennit.Error):
                    model.run(x[1:].astype(np.float32))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_python_exits_cleanly_while_daemon_threads_run(write_model):
    run_program(
        write_model(SQUARE),
        """
        import threading, time

        def work(model, x):
            while True:
                model.run(x)

        class SlowExit:  # gives the threads time to ask for the GIL while Python exits
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        sys.modules["slow_exit"] = SlowExit()
        for size in (8, 300):
            arguments = sennit.Model(path, threads=2), np.ones((size, size), np.float32)
            threading.Thread(target=work, args=arguments, daemon=True).start()
        time.sleep(0.1)
        """,
    )


def test_a_forked_child_runs_its_parents_model(write_model):
    run_program(
        write_model(SQUARE),
        """
        import os, warnings

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
        model, x = sennit.Model(path, threads=2), np.ones((200, 200), np.float32)
        model.run(x)
        is_parent = os.fork() != 0
        assert (model.run(x)["y"] == 200).all()
        assert not is_parent or os.wait()[1] == 0
        """,
    )
