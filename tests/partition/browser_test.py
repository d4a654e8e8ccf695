"""The page and the report in headless Chromium.

PARTITION_SERVER names the program, and SCREENSHOTS a folder for the pictures.
"""

import os
import shutil
import unittest
from pathlib import Path

from onnx_models import exported_model, relu_model
from running_server import MARKUP, ServerTest, caffe_chain
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

DATA = Path(os.environ.get("SENNIT_DATA") or Path(__file__).parents[2] / "data").resolve()
HAS_DATA = (DATA / "caffe/nets").is_dir() and (DATA / "partition").is_dir()


class Page(ServerTest):
    def setUp(self):
        super().setUp()
        options = webdriver.ChromeOptions()
        for flag in ("--headless=new", "--no-sandbox", "--window-size=1440,1900"):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.browser = webdriver.Chrome(
            options=options, service=Service(shutil.which("chromedriver"))
        )
        self.addCleanup(self.browser.quit)
        self.open()

    def open(self, *arguments):
        self.start(*arguments)
        self.browser.get(self.address)
        self.shows("#room", "The store uses")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def count(self, selector):
        return len(self.browser.find_elements(By.CSS_SELECTOR, selector))

    def shows(self, selector, text):
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        self.until(lambda: text in self.browser.execute_script(script, selector))

    def choose(self, path, *others):
        self.find("#upload").send_keys("\n".join(map(str, (*others, path))))
        self.shows("h1", path.name)

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def extents(self):
        return self.browser.find_elements(By.CSS_SELECTOR, "#extents input")

    def open_view(self):
        return self.ask("GET", "/api/entries/" + self.browser.current_url.split("#")[1])

    def search(self, evaluations, button="#start"):
        self.find("#evaluations").clear()
        self.find("#evaluations").send_keys(str(evaluations))
        self.find(button).click()

    def shoot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            self.browser.save_screenshot(f"{folder}/{name}.png")

    def assert_clean(self):
        self.assertEqual(self.count("img"), 0)
        log = [one["message"] for one in self.browser.get_log("browser")]
        expected = ("favicon", " 400 ", " 507 ")
        self.assertEqual([line for line in log if not any(one in line for one in expected)], [])

    @unittest.skipUnless(HAS_DATA or os.environ.get("SENNIT_REQUIRE_DATA"), "it needs SENNIT_DATA")
    def test_the_whole_flow(self):
        (self.folder / "bad.onnx").write_text("no model")
        self.find("#upload").send_keys(str(self.folder / "bad.onnx"))
        self.shows("#error", "bad.onnx: ")
        self.choose(DATA / "caffe/nets/googlenet_deploy.prototxt")
        self.assertGreater(self.count(".layer"), 80)
        self.find("#stops").click()
        self.search(10**9)
        self.shows("#headline", "modelled")
        first = self.find("#state").text
        self.until(lambda: self.find("#state").text != first)
        self.find("#save").click()
        self.shows("#entries", "(saved)")
        self.find("#cancel").click()
        self.shows("#state", "stopped")
        self.search(60000, "#resume")
        self.shows("#state", "done")
        self.assertEqual((self.count(".core"), self.count("#baselines tr")), (80, 5))
        self.assertGreater(self.count(".link"), 40)
        headline = self.find("#headline").text
        self.shoot("page")

        self.stop(self.server)
        self.start()
        self.browser.get(self.address)
        self.shows("#entries", "(done)")
        self.find("#entries button").click()
        self.shows("#headline", headline)
        self.find("#delete").click()
        self.browser.switch_to.alert.accept()
        self.until(lambda: self.count("#entries button") == 3)

        self.choose(DATA / "partition/graphs/inceptionv3_training.json")
        self.search(20000)
        self.shows("#state", "done")
        self.shoot("profiled")
        self.assert_clean()

    def test_an_export_with_its_data_file_gets_its_extents_and_a_precision(self):
        onnx, data = exported_model("a&b.onnx.data", ["batch", MARKUP, 16])
        path = self.write("a&b.onnx", onnx)
        self.find("#upload").send_keys(str(path))
        self.shows("#error", 'the file "a&b.onnx.data"; upload that together with the model')
        self.choose(path, self.write("a&b.onnx.data", data))
        self.shows("#view", "Fill in the extents")
        self.shows("#extents", f"Axis 1 ({MARKUP}) of x [?, ?, 16]")
        self.search(200)
        self.assertEqual(len(self.ask("GET", "/api/entries")), 1)  # the empty fields hold it back
        for field, extent in zip(self.extents(), ("2", "50000"), strict=True):
            field.send_keys(extent)
        Select(self.find("#precision")).select_by_visible_text("bf16")
        Select(self.find("#chip")).select_by_visible_text("epiphany")
        self.search(200)
        self.shows("#state", "done")
        self.shows("#view", "Floats count as bf16. The inputs are [2, 50000, 16].")
        view = self.open_view()
        self.assertEqual([one["weight_bytes"] for one in view["layers"]], [512, 512])
        self.assertEqual(view["layers"][0]["work"], 2 * 100_000 * 16 * 16)
        self.assertGreater(int(self.find("#stages tr:nth-child(2) td:last-child").text), 1)
        self.browser.refresh()
        self.shows("#state", "done")
        self.assertEqual([one.get_property("value") for one in self.extents()], ["2", "50000"])
        self.assertEqual(self.find("#precision").get_property("value"), "bf16")
        self.shoot("export")
        self.assert_clean()

    def test_one_open_extent_starts_at_1_and_an_undeclared_shape_is_asked_for_whole(self):
        for name, extents, usual, typed in (
            ("series.onnx", [96, -1, 7], "1", "3"),
            ("any.onnx", None, "", "96, 3, 7"),
        ):
            self.choose(self.write(name, relu_model(extents)))
            (field,) = self.extents()
            self.assertEqual(field.get_property("value"), usual)
            field.clear()
            field.send_keys(typed)
            self.search(200)
            self.shows("#state", "done")
            self.assertEqual(self.open_view()["result"]["stages"][0]["bytes"], 8 * 96 * 3 * 7)
        self.assert_clean()

    def test_a_full_store_says_so_and_has_room_again_after_a_deletion(self):
        self.stop(self.server)
        self.open("--store-mb", "1")
        large = caffe_chain(2) + b" " * 700_000
        self.choose(self.write("first.prototxt", large))
        self.shows("#room", "kB of 1.05 MB")
        second = self.write("second.prototxt", large)
        self.find("#upload").send_keys(str(second))
        self.shows("#error", "the store has no room")
        self.assertEqual(self.find("#entries").text, "first.prototxt")
        self.find("#delete").click()
        self.browser.switch_to.alert.accept()
        self.shows("#room", "uses 0 B")
        self.choose(second)
        self.assert_clean()

    def test_a_large_graph_zooms_and_names_stay_text_in_the_page_and_the_report(self):
        path = self.folder / "<img src=x>.prototxt"
        path.write_bytes(caffe_chain(500, MARKUP))
        self.choose(path)
        self.search(3000)
        self.shows("#state", "done")
        report = self.ask("GET", self.find("#report-link").get_attribute("pathname"))
        (self.folder / "report.html").write_text(report)
        for address in (self.browser.current_url, (self.folder / "report.html").as_uri()):
            self.browser.get(address)
            self.shows(".layer title", MARKUP)
            self.assertEqual((self.count(".layer"), self.count("#curve")), (500, 1))
            width = self.find(".layer rect").rect["width"]
            self.assertGreater(width, 100)
            self.find("#zoom-in").click()
            self.assertGreater(self.find(".layer rect").rect["width"], 1.3 * width)
            self.find("#zoom-all").click()
            self.assertLess(self.find(".graph svg").rect["height"], 440)
            self.assert_clean()
        self.assertEqual(
            self.browser.execute_script("return performance.getEntriesByType('resource')"), []
        )
        self.shoot("report")


if __name__ == "__main__":
    unittest.main()
