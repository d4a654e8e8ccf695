"""The report's benchmarks: which models and layers they take, and the commands that run them."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/release/bench"
MODELS = ROOT / "build/report/models"
OUTPUTS = ROOT / "build/report/outputs"

CONVOLUTIONAL = [
    *("vgg16", "resnet18", "resnet50", "googlenet", "inception_v3", "squeezenet1_1"),
    *("densenet121", "resnext50_32x4d", "regnet_x_800mf", "shufflenet_v2_x1_0"),
    *("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"),
]
ATTENTION = ["deit_tiny", "swin_tiny", "convnext_tiny", "minilm_16", "minilm_128", "whisper_tiny"]
# The models of each of quantise.py's styles.
QUANTISED = {
    "qdq_u8": ["resnet18", "resnet50", "squeezenet1_1", "mobilenet_v2", "deit_tiny"],
    "dynamic": ["minilm_128"],
}
BF16 = ["resnet18", "resnet50", "mobilenet_v2", "minilm_128"]
# These files are not in the repository, so they are timed only where the tests' data has them.
TRAINED = ["yunet_n_320", "ultraface_rfb320", "plcmos_v2", "dtln_1"]


def python(script: str, *arguments: object) -> list[object]:
    return [sys.executable, ROOT / "bench" / script, *arguments]


def folders(names: list[str], suffix: str = "") -> list[Path]:
    return [MODELS / (name + suffix) for name in names]


def export_models() -> None:
    """Writes the models, unless an earlier run has written all of them."""
    finished = MODELS / "finished"
    commands = [
        python("models/export.py", MODELS, *CONVOLUTIONAL),
        python("models/export_attention.py", MODELS, *ATTENTION),
        *(python("models/quantise.py", style, *folders(of)) for style, of in QUANTISED.items()),
    ]
    if finished.exists() and finished.read_text() == str(commands):
        return
    for command in commands:
        subprocess.run(list(map(str, command)), check=True)
    finished.write_text(str(commands))


def benchmarks() -> dict[str, list[object]]:
    """Returns each benchmark's name, and its command, which prints Markdown tables."""
    data = Path(os.environ.get("SENNIT_DATA", "data"), "onnx")
    trained = [data / name for name in TRAINED if (data / name).is_dir()]
    quantised = [path for style, of in QUANTISED.items() for path in folders(of, f"-{style}")]
    conv = [PROGRAMS / "conv", "--batch", 1, "--rounds", 5, "--suite"]
    return {
        "convolutional": python("models/compare.py", *folders(CONVOLUTIONAL)),
        "attention": python("models/compare.py", *folders(ATTENTION)),
        **({"trained": python("models/compare.py", *trained)} if trained else {}),
        "quantised": python("models/compare_narrow.py", "--rounds", 3, *quantised),
        "bf16": python("models/compare_narrow.py", "--rounds", 3, "--bf16", *folders(BF16)),
        "mec": [*conv, "mec"],
        "layers": [*conv, "resnet50,mobilenet_v2,other,random", "--onednn-only"],
        "recurrent": [PROGRAMS / "rnn", "--rounds", 5],
        "training": python("train/compare.py", "--seconds", 0.7),
        "fine_tuning": python("train/fine_tuning.py", MODELS / "fine_tuning"),
        "builds": python("report/builds.py", MODELS / "resnet50/model.onnx"),
    }


def run_all(resume: bool) -> dict[str, str]:
    """Runs each benchmark and returns what it printed, which also stays in OUTPUTS."""
    export_models()
    OUTPUTS.mkdir(parents=True, exist_ok=True)
    commands = {OUTPUTS / f"{name}.md": command for name, command in benchmarks().items()}
    if not resume:
        for file in commands:
            file.unlink(missing_ok=True)
    for file, command in commands.items():
        if not file.exists():
            print(f"Running {file.stem}", file=sys.stderr, flush=True)
            file.write_bytes(subprocess.check_output(list(map(str, command))))
    return {file.stem: file.read_text() for file in commands}
