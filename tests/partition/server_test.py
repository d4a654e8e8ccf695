"""The server's routes, guards and store. PARTITION_SERVER names the program."""

import json
import shutil
import unittest
from pathlib import Path

from onnx_models import exported_model, field, relu_model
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
        first, second = (self.run_one(model=model, evaluations=10**9, patience=0) for _ in range(2))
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

    def test_a_store_of_format_version_3_opens_with_its_shapes_and_precision(self):
        shutil.copytree(Path(__file__).parent / "samples/store-3", self.folder / STORE)
        self.start()
        self.assertEqual(self.entry(1)["inputs"][0]["shape"], [-1, -1, 16])
        again = self.ended(self.run_one(resume=2, evaluations=9))
        self.assertEqual(again["request"], self.entry(2)["request"])
        self.assertEqual(again["layers"], self.entry(2)["layers"])

    def test_weights_come_only_from_the_files_of_the_same_upload(self):
        self.start("--upload-mb", "1")
        onnx, data = exported_model("net.onnx.data", [3, 16])
        number = self.upload("net.onnx", onnx, files={"../other": b"1", "net.onnx.data": data})[
            "id"
        ]
        self.assertEqual([one["weight_bytes"] for one in self.entry(number)["layers"]], [1024] * 2)
        stored = (self.folder / STORE / f"{number}.upload").read_bytes()
        self.assertLess(stored.index(data[:1024]), stored.index(data[1024:]))
        self.assertTrue(self.ended(self.run_one(model=number, evaluations=99))["result"]["fits"])

        secret = self.folder / "secret"
        secret.write_bytes(data)
        for location in ("secret", "../secret", str(secret)):
            error = self.upload("a.onnx", exported_model(location, [3, 16])[0], 400)["error"]
            self.assertIn('the file "secret"; upload that together', error)
        error = self.upload("a.onnx", onnx, 400, {"net.onnx.data": data[:-1]})["error"]
        self.assertIn("is cut off", error)
        self.upload("a.prototxt", caffe_chain(2), 400, {"more": b"1"})
        for query in ("x", "-1:a", "1", "99999:a", "1:a&data=2:a"):
            self.ask("POST", f"/api/models?name=a.onnx&data={query}", onnx + data, 400)
        whole = field(5, field(13, field(1, b"location") + field(2, b"d")) + field(14, 1))
        error = self.upload("a.onnx", field(7, 20 * whole), 400, {"d": bytes(10**5)})["error"]
        self.assertIn("over the limit", error)
        self.assertEqual(len(list((self.folder / STORE).glob("*.upload"))), 1)

    def test_a_run_gives_the_open_extents_and_the_precision(self):
        self.start()
        for extents in ([-1, -1, 7], None):
            number = self.upload("open.onnx", relu_model(extents))["id"]
            self.assertEqual(self.entry(number)["inputs"][0]["shape"], extents)
            self.assertIn(
                '"shapes"', self.ask("POST", "/api/runs", {"model": number}, 400)["error"]
            )
            for precision, size in (("fp32", 4), ("bf16", 2), ("int8", 1)):
                run = self.run_one(
                    model=number, shapes=[[96, 5, 7]], precision=precision, evaluations=9
                )
                stages = self.ended(run)["result"]["stages"]
                self.assertEqual(stages[0]["bytes"], 2 * 96 * 5 * 7 * size)

    def test_a_full_store_refuses_new_entries_and_deletes_none(self):
        def files():
            return {path.name: path.read_bytes() for path in (self.folder / STORE).iterdir()}

        large = caffe_chain(2) + b" " * 700_000
        self.start("--store-mb", "2")
        first, second = (self.upload("a.prototxt", large)["id"] for _ in range(2))
        run = self.run_one(model=first, evaluations=99)
        self.ended(run)
        before = files()
        self.assertIn("--store-mb", self.upload("a.prototxt", large, 507)["error"])
        used = self.ask("GET", "/api/settings")["used_bytes"]
        self.assertEqual(used, sum(map(len, before.values())))

        self.stop(self.server)
        self.start("--store-mb", "1")
        self.run_one(507, model=first)
        self.ask("POST", f"/api/entries/{run}/save", status=507)
        self.assertEqual(files(), before)
        self.assertEqual(self.entry(run)["summary"]["state"], "done")
        self.ask("DELETE", f"/api/entries/{second}")
        self.assertTrue(self.ended(self.run_one(model=first, evaluations=99))["result"]["fits"])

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

        self.assertIn("id", self.upload("batch_on_second_axis.onnx", relu_model([96, -1, 7])))
        model = self.upload("good.prototxt", caffe_chain(5))["id"]
        for request in ({"solver": "x"}, {"chip": "../secret"}, {"seed": -1}, {"chip": "{}"}):
            self.run_one(400, model=model, **request)
        for request in ({"precision": "int3"}, {"precision": 8}, {"patience": -1}):
            self.run_one(400, model=model, **request)
        for shapes in (1, [1], [[0]], [[1.5]], [[1, 8, 16]], [[1, 8, 16, 16], [1]], [[10**9] * 4]):
            self.run_one(400, model=model, shapes=shapes)
        self.ask("POST", "/api/runs", "[" * 30000 + "]" * 30000, 400)
        self.run_one(404, model=99)
        chip = '{"columns": 1, "rows": 1, "core_flops": 1, "core_bytes": 9, "link_bandwidth": 1}'
        failed = self.ended(self.run_one(model=model, chip=chip))["summary"]
        self.assertRegex(failed["error"], r'"first" needs \d+ bytes, but a stage has at most 9')
        done = self.ended(self.run_one(model=model, solver="dp", evaluations=99))
        self.assertTrue(done["result"]["fits"])


if __name__ == "__main__":
    unittest.main()
