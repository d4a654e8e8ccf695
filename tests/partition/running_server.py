"""A partition_server on loopback, in a folder of its own."""

import http.client
import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from urllib.parse import quote, urlparse

MARKUP = "</script><img src=x onerror=alert(1)>&amp;"


def caffe_chain(count, first="first"):
    text = 'input: "0" input_shape { dim: 1 dim: 8 dim: 16 dim: 16 }\n'
    for i in range(count):
        text += f'layer {{ name: "{i or first}" type: "Convolution" bottom: "{i}" top: "{i + 1}"'
        text += f" convolution_param {{ num_output: {8 + i % 5 * 8} kernel_size: 3 pad: 1 }} }}\n"
    return text.encode()


class ServerTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *arguments):
        command = [Path(os.environ["PARTITION_SERVER"]).resolve(), *arguments]
        self.server = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        self.addCleanup(self.stop, self.server)
        self.address = self.server.stdout.readline().strip()

    def stop(self, server):
        server.kill()
        server.wait()
        server.stdout.close()

    def ask(self, method, path, body=None, status=200, headers=None):
        url = urlparse(self.address)
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        self.assertEqual(response.status, status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def upload(self, name, body, status=200, files=None):
        path = f"/api/models?name={quote(name, safe='')}"
        for other, data in (files or {}).items():
            path += f"&data={len(data)}:{quote(other, safe='')}"
            body += data
        return self.ask("POST", path, body, status)

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not (value := condition()):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        return value
