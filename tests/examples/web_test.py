"""examples/web in headless Chromium.

SITE names the built page's folder, and SCREENSHOTS a folder for the pictures.
"""

import base64
import gzip
import math
import os
import shutil
import struct
import sys
import tempfile
import threading
import unittest
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from PIL import Image, ImageOps
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

sys.path.append(str(Path(__file__).parents[1] / "partition"))
from onnx_models import model, node, port, relu_model

DATA = Path(os.environ.get("SENNIT_DATA") or Path(__file__).parents[2] / "data").resolve()
NEEDS_DATA = unittest.skipUnless(
    (DATA / "images").is_dir() or os.environ.get("SENNIT_REQUIRE_DATA"), "it needs SENNIT_DATA"
)
FASHION = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "T-shirt or top,Trousers,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
MARKUP = "<img src=x onerror=alert(1)> é"

DROP = """
const transfer = new DataTransfer();
for (const [name, text] of arguments[0])
  transfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
document.querySelector(".drop").dispatchEvent(
  new DragEvent("drop", { dataTransfer: transfer, bubbles: true, cancelable: true }));
"""
RUN = """
const [file, pixels, shape, done] = arguments;
const bytes = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
import("./classifier.js").then((all) => all.default()).then(({ Classifier }) => {
  done([...new Classifier(bytes(file)).run(new Float32Array(bytes(pixels).buffer), shape)]);
}).catch((error) => done(error.message));
"""


def encoded(data):
    return base64.b64encode(data).decode()


def npy_data(path):
    return path.read_bytes().split(b"\n", 1)[1]


def garments(count):
    """Returns the first of Fashion-MNIST's test images, each with its class's name."""
    pixels = gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    images = (Image.frombytes("L", (28, 28), pixels[784 * i : 784 * (i + 1)]) for i in range(count))
    return [(image, CLASSES.split(",")[labels[i]]) for i, image in enumerate(images)]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        handler = partial(QuietHandler, directory=os.environ["SITE"])
        cls.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=cls.server.serve_forever, daemon=True).start()
        cls.addClassCleanup(cls.server.server_close)
        cls.addClassCleanup(cls.server.shutdown)
        options = webdriver.ChromeOptions()
        for flag in ("--headless=new", "--no-sandbox", "--window-size=900,1000"):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        cls.browser = webdriver.Chrome(
            options=options, service=Service(shutil.which("chromedriver"))
        )
        cls.addClassCleanup(cls.browser.quit)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.browser.get(f"http://127.0.0.1:{self.server.server_port}/")
        self.settle()
        self.assertEqual(self.text("#error"), "")

    def tearDown(self):
        self.assertEqual(self.browser.find_elements(By.TAG_NAME, "img"), [])
        self.assertEqual(self.browser.get_log("browser"), [])

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).text

    def settle(self):
        WebDriverWait(self.browser, 120, 0.02).until(
            lambda _: self.find("body").get_attribute("aria-busy") == "false"
        )

    def write(self, name, contents):
        path = self.folder / name
        if isinstance(contents, bytes):
            path.write_bytes(contents)
        else:
            contents.save(path)
        return path

    def choose(self, kind, path):
        self.find(f"#{kind}-file").send_keys(str(path))
        self.settle()

    def drop(self, *paths):
        self.browser.execute_script(DROP, [[one.name, encoded(one.read_bytes())] for one in paths])
        self.settle()

    def scale(self, scaling):
        Select(self.find("#scaling")).select_by_value(scaling)
        self.settle()

    def best(self):
        self.assertEqual(self.text("#error"), "")
        return self.text("#classes td")

    def shoot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            self.browser.save_screenshot(f"{folder}/{name}.png")

    def test_dropped_garments_are_named(self):
        right = 0
        for image, name in garments(30):
            self.drop(self.write("garment.png", image))
            right += self.best() == name
        # The model is right on nine in ten, and a guess on one.
        self.assertGreaterEqual(right, 23)

    def test_a_large_photo_on_white_is_inverted_and_not_cropped(self):
        image, name = garments(3)[2]
        photo = ImageOps.invert(image).resize((560, 560)).crop((120, 0, 440, 560))
        self.choose("picture", self.write("photo.jpg", photo))
        self.assertEqual(self.best(), name)
        self.shoot("web_fashion")

    def test_channels_come_first_or_last_and_in_either_order(self):
        green_and_blue = self.write("two.png", Image.new("RGB", (2, 2), (0, 100, 250)))
        for shape, first_blue in (([1, 3, 2, 2], 8), (["batch", 2, 2, 3], 2)):
            self.drop(green_and_blue, self.write("relu.onnx", relu_model(shape)))
            self.assertEqual(self.best(), f"Class {first_blue}")
            self.scale("caffe")
            self.assertEqual(self.best(), "Class 0")

    def test_names_from_files_stay_text(self):
        self.drop(
            self.write(f"{MARKUP}.onnx", relu_model([1, 3, 1, 1])),
            self.write("names.txt", f"\ufeff{MARKUP}\r\ngreen\r\nblue\r\n".encode()),
            self.write(f"{MARKUP}.png", Image.new("RGB", (5, 5), "red")),
        )
        self.assertEqual(self.best(), MARKUP)
        self.assertIn(MARKUP, self.text("#model"))
        self.assertIn(MARKUP, self.text("#time"))
        unknown = model(node(MARKUP.encode(), [b"x"], b"y") + port(b"x", [1, 3, 1, 1]))
        self.choose("model", self.write("unknown.onnx", unknown))
        self.assertIn("<img src=x", self.text("#error"))

    def test_a_bad_file_is_named_and_the_page_goes_on(self):
        image, name = garments(1)[0]
        for kind, file, contents, reason in (
            ("model", "text.onnx", b"no model", "format"),
            ("model", "empty.onnx", b"", ""),
            ("model", "flat.onnx", relu_model([1, 784]), "four axes"),
            ("model", "deep.onnx", relu_model([1, 5, 8, 8]), "1 or 3 channels"),
            ("model", "huge.onnx", relu_model([1, 1, 1, 2**32 + 2]), "4294967298"),
            ("picture", "text.png", b"no image", "as an image"),
            ("names", "wide.txt", "a\nb".encode("utf-16-le"), "UTF-8"),
        ):
            self.choose(kind, self.write(file, contents))
            self.assertRegex(self.text("#error"), f"^{file}: .*{reason}")
            self.assertFalse(self.find("#result").is_displayed())
        self.drop(self.write("garment.png", image))
        self.assertEqual(self.best(), name)
        self.choose("names", self.write("two.txt", b"a\nb\n"))
        self.assertIn("10 classes, but 2 names", self.text("#error"))

    @NEEDS_DATA
    def test_squeezenet_names_a_cat(self):
        self.choose("model", DATA / "onnx/squeezenet/model.onnx")
        self.choose("names", DATA / "images/imagenet_classes.txt")
        self.scale("caffe")
        self.drop(DATA / "images/chelsea.png")
        self.assertEqual(self.best(), "Egyptian cat")
        self.shoot("web_squeezenet")

    @NEEDS_DATA
    def test_squeezenet_agrees_with_onnx_runtime(self):
        folder = DATA / "onnx/squeezenet"
        files = (folder / "model.onnx").read_bytes(), npy_data(folder / "input_0.npy")
        scores = self.browser.execute_async_script(RUN, *map(encoded, files), [1, 3, 224, 224])
        expected = struct.unpack("<1000f", npy_data(folder / "output_0.npy"))
        self.assertIsInstance(scores, list)
        self.assertLessEqual(
            math.dist(scores, expected), 1e-4 * math.hypot(*expected) + 1e-6 * math.sqrt(1000)
        )


if __name__ == "__main__":
    unittest.main()
