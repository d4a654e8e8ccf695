"""The page and the report in headless Chromium.

PARTITION_SERVER names the program, and SCREENSHOTS a folder for the pictures.
"""

import os
import shutil
import unittest
from pathlib import Path

from running_server import MARKUP, ServerTest, caffe_chain
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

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
        self.start()
        self.browser.get(self.address)
        self.until(lambda: self.count("#solver option"))

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def count(self, selector):
        return len(self.browser.find_elements(By.CSS_SELECTOR, selector))

    def shows(self, selector, text):
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        self.until(lambda: text in self.browser.execute_script(script, selector))

    def choose(self, path):
        self.find("#upload").send_keys(str(path))
        self.shows("h1", path.name)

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
        self.assertEqual(
            [line for line in log if "favicon" not in line and " 400 " not in line], []
        )

    @unittest.skipUnless(HAS_DATA or os.environ.get("SENNIT_REQUIRE_DATA"), "it needs SENNIT_DATA")
    def test_the_whole_flow(self):
        (self.folder / "bad.onnx").write_text("no model")
        self.find("#upload").send_keys(str(self.folder / "bad.onnx"))
        self.shows("#error", "bad.onnx: ")
        self.choose(DATA / "caffe/nets/googlenet_deploy.prototxt")
        self.assertGreater(self.count(".layer"), 80)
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
