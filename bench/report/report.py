"""Runs the CPU's benchmarks, and writes their figures into the manual and the README's chart."""

import argparse
import re
from importlib.metadata import version

import chart
from runs import ROOT, run_all
from tables import MEAN, Table, cell_of, fill, name_of, numbers, parse, select, with_mean

PEERS = ("vs ONNX Runtime", "vs OpenVINO", "vs the faster")
SUITES = {
    "mec": "The 12 of the MEC paper",
    "resnet50": "The 23 of ResNet-50",
    "mobilenet_v2": "The 30 of MobileNetV2",
    "other": "49 of other networks",
    "random": "60 of random shapes",
}
TRAINED_MODELS = {
    "cnn": "The example for images",
    "speech": "The example for speech",
    "translation": "The example for translation",
    "video_lstm": "The example for video, with an LSTM",
    "resnet18": "Fine-tuning ResNet-18 on 16 images of 224 x 224",
    "encoder": "Fine-tuning 4 encoder layers of width 256 on 16 x 128 tokens",
}


def machine(outputs: dict[str, str]) -> tuple[str, str]:
    """Returns the CPU's description, and a list that also gives the peers' versions."""
    cpu, onednn, *_ = outputs["layers"].splitlines()[0].split("; ")
    peak = re.search(r"1 thread \(FMA peak (\d+)", outputs["layers"])
    assert peak is not None
    packages = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch"}
    peers = ", ".join(f"{name} {version(package)}" for name, package in packages.items())
    return cpu, (
        f"- The CPU and its instruction set: {cpu}. One core's peak is {peak[1]} GFLOP/s.\n"
        f"- The peers: {peers} and {onednn}."
    )


def narrow_models(table: Table, precision: str, peer: str) -> Table:
    """A quantised model's name ends in a hyphen and its style, which is dropped."""
    return with_mean(
        [
            {
                "Model": name_of(row).partition("-")[0],
                "Precision": precision,
                "ms": row["ms"],
                "vs the faster": row[peer],
                "vs our fp32": row["vs fp32"],
            }
            for row in select(table, "ms", peer, "vs fp32")
        ]
    )


def convolution_suites(means: Table) -> Table:
    """The benchmark has a row for each suite and number of threads."""
    return [
        {"Layers": title}
        | {
            heading: ", ".join(row[heading] for row in means if row["Suite"] == suite)
            for heading in ("vs oneDNN", "Worst vs oneDNN")
        }
        for suite, title in SUITES.items()
    ]


def paper_layers(one_thread: Table, two_threads: Table, means: Table) -> Table:
    gains = [heading for heading in one_thread[0] if "vs" in heading.split()]
    rows = [
        {heading: cell for heading, cell in one.items() if heading != "ms"}
        | {heading: f"{one[heading]}, {two[heading]}" for heading in gains}
        for one, two in zip(one_thread, two_threads, strict=True)
    ]
    mean = {heading: ", ".join(row[heading] for row in means) for heading in gains}
    return [*rows, dict.fromkeys(rows[0], "") | {"Layer": MEAN} | mean]


def beside(table: Table, other: Table, heading: str, new_heading: str) -> Table:
    """Adds a column of another table that has the same rows."""
    return [row | {new_heading: more[heading]} for row, more in zip(table, other, strict=True)]


def training_steps(table: Table) -> Table:
    return [
        {
            "A step of": TRAINED_MODELS[name_of(row)],
            "ms": row["ms"],
            "vs PyTorch": row["vs PyTorch"],
        }
        for row in table
        if name_of(row) in TRAINED_MODELS
    ]


def headline(work: str, peer: str, table: Table, heading: str) -> dict[str, str]:
    """A row for the README, from a table that ends in its mean."""
    worst = min(min(numbers(row[heading])) for row in table)
    return {
        "Work": work.format(len(table) - 1),
        "Compared with": peer,
        "Sennit's speed": table[-1][heading],
        "At worst": cell_of([worst]),
    }


def write_pages(outputs: dict[str, str]) -> None:
    results = {name: parse(text) for name, text in outputs.items()}
    models = {
        name: with_mean(select(results[name][0], "ms", "Of peak", *PEERS))
        for name in ("convolutional", "attention", "trained")
        if name in results
    }
    quantised = narrow_models(results["quantised"][0], "8 bits", "vs the faster")
    bf16 = narrow_models(results["bf16"][0], "bf16", "vs openvino_bf16")
    forward, backward, ragged, ragged_backward, narrow, skipping, skipping_backward, memory = (
        results["recurrent"]
    )
    lstms = with_mean(select(forward, "ms", "% of peak", "vs the fastest"))
    lstms = beside(lstms, backward, "vs PyTorch, with set_weights", "Training vs PyTorch")
    training = with_mean(training_steps(results["training"][0] + results["fine_tuning"][0]))
    cpu, setting = machine(outputs)

    fill(
        ROOT / "docs/performance.md",
        {
            "machine": setting,
            "models": models["convolutional"] + models["attention"],
            "narrow models": quantised + bf16,
            "convolutions": convolution_suites(results["mec"][-1] + results["layers"][-1]),
            "recurrent layers": lstms,
            "training": training,
            "builds": results["builds"][0],
        },
    )
    fill(ROOT / "bench/conv/README.md", {"paper's layers": paper_layers(*results["mec"])})
    fill(
        ROOT / "bench/rnn/README.md",
        {
            "lengths": beside(ragged, ragged_backward, "vs PyTorch", "With backward, vs PyTorch"),
            "narrow weights": narrow,
            "d-lstm": beside(skipping, skipping_backward, "D-LSTM vs LSTM", "With backward"),
            "memory reuse": memory,
        },
    )
    fill(
        ROOT / "bench/models/README.md",
        {"loading": select(results["convolutional"][0], "Load, ms", "Peak MB", "Arena / live")},
    )
    if "trained" in models:
        fill(ROOT / "bench/models/README.md", {"trained": models["trained"]})

    faster = "The faster of ONNX Runtime and OpenVINO"
    summary = [
        headline("{} convolutional networks", faster, models["convolutional"], "vs the faster"),
        headline(
            "{} networks with attention or GELU", faster, models["attention"], "vs the faster"
        ),
        headline("{} networks in 8 bits", faster, quantised, "vs the faster"),
        headline(
            "{} LSTMs", "The fastest of ONNX Runtime, PyTorch and oneDNN", lstms, "vs the fastest"
        ),
        headline("Training {} models, on 2 threads", "PyTorch", training, "vs PyTorch"),
    ]
    fill(ROOT / "README.md", {"summary": summary})
    panels = {
        "Convolutional networks": models["convolutional"],
        "Networks with attention or GELU": models["attention"],
        "Networks in 8 bits": quantised,
    }
    caption = f"Speed-ups over the faster of ONNX Runtime and OpenVINO, at batch 1 on {cpu}"
    (ROOT / "docs/images/speed.svg").write_text(chart.draw(panels, caption), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--resume", action="store_true", help="keep the benchmarks that the last run finished"
    )
    write_pages(run_all(parser.parse_args().resume))
