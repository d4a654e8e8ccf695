"""The server's routes, guards and store. PARTITION_SERVER names the program."""

import json
import shutil
import unittest
from pathlib import Path

from relu_model import field, relu_model
from running_server import MARKUP, ServerTest, caffe_chain

STORE = "partition_server_data"


class Routes(ServerTest):
    def entry(self, number):
        return self.ask("GET", f"/api/entries/{number}")

    def run_one(self, status=200, **request):
        return self.ask("POST", "/api/runs", request, status).get("id")

    def ended(self, number):
        self.until(lambda: self.entry(number)["summary"]["state"] != "running")
        return self.entry(number)

    def test_a_search_is_shown_saved_cancelled_and_outlives_a_kill(self):
        self.start("--jobs", "2")
        self.assertRegex(self.address, r"^http://127\.0\.0\.1:\d+/$")
        model = self.upload(f"../{MARKUP}.prototxt", caffe_chain(30, MARKUP))["id"]
        self.assertEqual(self.entry(model)["layers"][0]["name"], MARKUP)
        first, second = (self.run_one(model=model, evaluations=10**9) for _ in range(2))
        self.run_one(429, model=model)
        for run in (first, second):
            self.until(lambda run=run: self.entry(run).get("result", {}).get("evaluations", 0) > 99)
        saved = self.ask("POST", f"/api/entries/{first}/save")["id"]
        snapshot = self.entry(saved)
        self.ask("DELETE", f"/api/entries/{first}", status=409)
        self.ask("POST", f"/api/entries/{first}/cancel")
        self.assertEqual(self.ended(first)["summary"]["state"], "stopped")

        self.stop(self.server)
        self.start()
        self.assertEqual(self.entry(saved), snapshot)
        before = self.entry(second)
        self.assertEqual(before["summary"]["state"], "stopped")
        after = self.ended(self.run_one(resume=second, evaluations=500))
        self.assertEqual(after["result"]["evaluations"], before["result"]["evaluations"] + 500)
        self.assertLessEqual(after["result"]["period"], before["result"]["period"])
        self.assertEqual([one["solver"] for one in after["baselines"]], ["equal", "dp", "anneal"])
        self.assertNotIn("<img", self.ask("GET", f"/api/entries/{saved}/report.html"))
        self.ask("DELETE", f"/api/entries/{saved}")
        self.ask("GET", f"/api/entries/{saved}", status=404)
        for path in self.folder.rglob("*"):
            self.assertRegex(str(path.relative_to(self.folder)), rf"^{STORE}(/\d+\.[a-z.]+)?$")

    def test_a_store_of_format_version_1_opens(self):
        shutil.copytree(Path(__file__).parent / "samples/store-1", self.folder / STORE)
        (self.folder / STORE / "7.json").write_text("{")
        self.start()
        self.assertEqual([one["kind"] for one in self.ask("GET", "/api/entries")], ["model", "run"])
        stored = json.loads((self.folder / STORE / "2.json").read_text())["result"]
        self.assertEqual(self.ask("GET", "/api/entries/2/partition.json"), stored)
        self.assertEqual(self.run_one(resume=2, evaluations=9), 8)
        self.assertLessEqual(self.ended(8)["result"]["period"], stored["period"] * (1 + 1e-9))

    def test_a_store_of_format_version_2_opens_and_shows_a_damaged_upload(self):
        shutil.copytree(Path(__file__).parent / "samples/store-2", self.folder / STORE)
        self.start()
        self.assertEqual(
            self.ended(self.run_one(resume=2, evaluations=9))["summary"]["state"], "done"
        )
        fresh = self.upload("chain.prototxt", caffe_chain(4))["id"]
        for model in (1, fresh):
            upload = self.folder / STORE / f"{model}.upload"
            upload.write_bytes(upload.read_bytes().replace(b"first", b"firsT"))
            self.assertIn("damaged", self.ask("POST", "/api/runs", {"model": model}, 500)["error"])

    def test_it_keeps_serving_after_what_it_refuses(self):
        self.start("--upload-mb", "1")
        self.ask("GET", "/", status=403, headers={"Host": "other.example"})
        self.ask("POST", "/api/runs", status=403, headers={"Origin": "http://other.example"})
        self.ask("GET", "/", headers={"Origin": self.address.rstrip("/")})
        self.ask("POST", "/api/models", status=413, headers={"Content-Length": str(2**20 + 1)})
        self.ask("POST", "/api/models", status=415, headers={"Content-Encoding": "gzip"})
        self.ask("POST", "/api/models", status=415, headers={"Transfer-Encoding": "chunked"})
        for name in ("a.onnx", "a.prototxt", "a.relay", "a.json", "a.txt", ""):
            for body in (b"", b"\xff\0{", b"[" * 5000):
                self.assertIn("error", self.upload(name, body, 400))

        (self.folder / "secret").write_bytes(bytes(4))
        place = field(13, field(1, b"location") + field(2, b"secret")) + field(14, 1)
        weights = field(5, field(1, 1) + field(2, 1) + field(8, b"w") + place)
        node = field(1, field(1, b"w") + field(2, b"y") + field(4, b"Relu"))
        graph = field(7, node + weights + field(12, field(1, b"y")))
        error = self.upload("a.onnx", field(1, 8) + field(8, field(2, 13)) + graph, 400)["error"]
        self.assertIn("must be read from a path", error)

        self.assertIn("id", self.upload("batch_on_second_axis.onnx", relu_model([96, -1, 7])))
        model = self.upload("good.prototxt", caffe_chain(5))["id"]
        for request in ({"solver": "x"}, {"chip": "../secret"}, {"seed": -1}, {"chip": "{}"}):
            self.run_one(400, model=model, **request)
        self.ask("POST", "/api/runs", "[" * 30000 + "]" * 30000, 400)
        self.run_one(404, model=99)
        chip = '{"columns": 1, "rows": 1, "core_flops": 1, "core_bytes": 9, "link_bandwidth": 1}'
        failed = self.ended(self.run_one(model=model, chip=chip))["summary"]
        self.assertRegex(failed["error"], r'"first" needs \d+ bytes, but a stage has at most 9')
        done = self.ended(self.run_one(model=model, solver="dp", evaluations=99))
        self.assertTrue(done["result"]["fits"])


if __name__ == "__main__":
    unittest.main()
