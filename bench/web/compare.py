"""The download size of examples/web, and its time in Chromium beside the native portable target.

Usage: compare.py SITE RUN_MODEL MODEL...   SITE is what examples/web/build made.
The contenders take turns on one thread. Each figure is processor time for one run, and the median
of five rounds. It needs Selenium, which Debian's Python has.
"""

import base64
import gzip
import os
import resource
import shutil
import statistics
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

ROUNDS = 5
# Loads a model, and runs it for a second, in which the browser optimises its code. Returns the
# count of those runs.
LOAD = """
const [file, done] = arguments;
import("./classifier.js").then((all) => all.default()).then(({ Classifier }) => {
  const model = new Classifier(Uint8Array.from(atob(file), (c) => c.charCodeAt(0)));
  const shape = model.inputShape().map(Math.abs);
  const pixels = new Float32Array(shape.reduce((a, b) => a * b)).map(Math.random);
  window.repeat = (count) => { while (count-- > 0) model.run(pixels, shape); };
  let runs = 0;
  for (const end = performance.now() + 1000; performance.now() < end; ++runs) repeat(1);
  done(runs);
});
"""


def browser_seconds(browser: Any, runs: int) -> float:
    def thread_time() -> float:
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return float(next(one["value"] for one in metrics if one["name"] == "ThreadTime"))

    start = thread_time()
    browser.execute_script("repeat(arguments[0])", runs)
    return (thread_time() - start) / runs


def native_seconds(run_model: str, model: Path, runs: int) -> float:
    def process_time(repeat: int) -> float:
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [run_model, str(model), "--threads", "1", "--repeat", str(repeat)]
        environment = {**os.environ, "SENNIT_ISA": "portable"}
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)

    # The difference leaves out the loading.
    return (process_time(runs + 1) - process_time(1)) / runs


def print_sizes(site: Path) -> None:
    print("| File | Bytes | With gzip |\n|---|--:|--:|")
    files = {path.name: path.read_bytes() for path in sorted(site.iterdir())}
    sizes = {name: (len(data), len(gzip.compress(data))) for name, data in files.items()}
    sizes["All"] = (sum(one[0] for one in sizes.values()), sum(one[1] for one in sizes.values()))
    for name, (plain, packed) in sizes.items():
        print(f"| {name} | {plain:,} | {packed:,} |")


def print_times(browser: Any, run_model: str, models: list[Path]) -> None:
    print("\n| Model | Chromium, ms | Native portable, ms | Ratio |\n|---|--:|--:|--:|")
    browser.execute_cdp_cmd("Performance.enable", {})
    for model in models:
        runs = browser.execute_async_script(LOAD, base64.b64encode(model.read_bytes()).decode())
        rounds = [
            (browser_seconds(browser, runs), native_seconds(run_model, model, runs))
            for _ in range(ROUNDS)
        ]
        web, native = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {model} | {web:.3g} | {native:.3g} | {web / native:.2f} |")


def main() -> None:
    site, run_model, *models = sys.argv[1:]
    print_sizes(Path(site))
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = webdriver.ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox"):
        options.add_argument(flag)
    with webdriver.Chrome(
        options=options, service=Service(shutil.which("chromedriver"))
    ) as browser:
        browser.get(f"http://127.0.0.1:{server.server_port}/")
        print_times(browser, run_model, [Path(model) for model in models])


if __name__ == "__main__":
    main()
