"""scripts/get-data against a server on loopback, with made-up data under the real sets' paths."""

import hashlib
import io
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.path.insert(0, str(SCRIPTS))  # The package there has this file's name.

from get_data.sets import SETS  # noqa: E402

# The command, with its first argument as the checksum of every set.
WITH_CHECKSUM = """
import sys
from dataclasses import replace
from get_data.__main__ import SETS, main
sha256 = sys.argv.pop(1)
sys.exit(main({k: replace(v, source=replace(v.source, sha256=sha256)) for k, v in SETS.items()}))
"""
SERIES = b"Date,CO2,adjusted\n1999-11-01,1.5,0\n2000-01-01,2.5,0\n"


def checksum(files):
    lines = [f"{hashlib.sha256(files[path]).hexdigest()}  {path}\n" for path in sorted(files)]
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def mat_element(kind, contents):
    return struct.pack("<II", kind, len(contents)) + contents + bytes(-len(contents) % 8)


def mat_matrix(name, kind, values):
    small_name = struct.pack("<HH4s", 1, 1, name)
    flags_and_shape = mat_element(6, bytes(8)) + mat_element(5, bytes(8))
    return mat_element(14, flags_and_shape + small_name + mat_element(kind, values))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body = self.server.pages.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        if self.server.says_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.cuts else body)

    def log_message(self, *_):
        pass


class GetData(unittest.TestCase):
    def setUp(self):
        work = tempfile.TemporaryDirectory()
        self.addCleanup(work.cleanup)
        self.work = Path(work.name)
        server = self.server = HTTPServer(("127.0.0.1", 0), Handler)
        server.pages, server.requests, server.cuts, server.says_length = {}, 0, False, True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.sha256 = None

    def serve(self, name, contents):
        source = SETS[name].source
        for path in source.paths:
            self.server.pages[f"/{source.repository}/{source.commit}/{path}"] = contents
        self.sha256 = checksum(dict.fromkeys(source.paths, contents))

    def serve_speech(self):
        """Serves one recording, among a link and files that are not directly in its folder."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name in ("recordings/1_a_0.wav", "README.md", "recordings/../../outside"):
                member = tarfile.TarInfo(f"top/{name}")
                member.size = 4
                archive.addfile(member, io.BytesIO(b"RIFF"))
            link = tarfile.TarInfo("top/recordings/link.wav")
            link.type, link.linkname = tarfile.SYMTYPE, "../README.md"
            archive.addfile(link)
        source = SETS["speech"].source
        self.server.pages[f"/{source.repository}/tar.gz/{source.commit}"] = packed.getvalue()
        self.sha256 = checksum({"recordings/1_a_0.wav": b"RIFF"})

    def expect(self, status, text, name, root=""):
        """Runs the command with the served files' checksum, or with the real ones if it is None."""
        with_checksum = [sys.executable, "-B", "-c", WITH_CHECKSUM, self.sha256]
        command = with_checksum if self.sha256 else [SCRIPTS / "get-data"]
        done = subprocess.run(
            [*command, name, "--mirror", f"http://127.0.0.1:{self.server.server_port}/"],
            cwd=self.work,
            env=os.environ | {"SENNIT_DATA": root, "PYTHONPATH": str(SCRIPTS), "no_proxy": "*"},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, done)
        self.assertIn(text, done.stderr if status else done.stdout)
        self.assertNotIn("Traceback", done.stderr)

    def names(self, folder="."):
        return sorted(path.name for path in (self.work / folder).iterdir())

    def test_a_set_goes_into_data_with_its_terms_said(self):
        self.serve("series", SERIES)
        self.expect(0, "Terms: CC BY 4.0", "series")
        self.assertEqual(self.names("data"), ["series"])
        self.assertEqual(
            (self.work / "data/series/series.csv").read_text(),
            "Date,CO2\n1999-11-01,1.5\n1999-12-01,\n2000-01-01,2.5\n",
        )

    def test_files_get_the_examples_names_in_sennit_data(self):
        self.serve("translation", b"ein hund\n")
        self.expect(0, "Wrote my sets/translation", "translation", root="my sets")
        parts = ("test2016", "train", "val")
        wanted = [f"{part}.{language}" for part in parts for language in ("de", "en")]
        self.assertEqual(self.names("my sets/translation"), wanted)
        self.serve("fashion-mnist", b"images")
        self.expect(0, "MIT", "fashion-mnist")
        self.assertIn("t10k-images-idx3-ubyte.gz", self.names("data/fashion-mnist"))

    def test_videos_are_joined_frame_after_frame(self):
        features = mat_matrix(b"A", 7, struct.pack("<256f", *range(256)))
        self.serve("video", bytes(128) + features + mat_matrix(b"Y", 12, struct.pack("<2q", 3, 17)))
        self.expect(0, "no commercial use", "video")
        folder = self.work / "data/video/50salads"
        array = (folder / "test_features.npy").read_bytes()
        self.assertIn(b"'shape': (20, 128)", array[:128])
        video = struct.pack("<256f", *range(0, 256, 2), *range(1, 256, 2))
        self.assertEqual(array[128:], video * 10)
        labels = (folder / "train_labels.npy").read_bytes()
        self.assertEqual(labels[128:], struct.pack("<2i", 3, 17) * 40)
        self.assertIn("\n03-2\t2\t2\n", (folder / "test_videos.tsv").read_text())

    def test_only_the_recordings_are_taken_from_an_archive(self):
        self.serve_speech()
        self.expect(0, "Wrote", "speech")
        self.assertEqual((self.names(), self.names("data")), (["data"], ["speech"]))
        self.assertEqual(self.names("data/speech"), ["1_a_0.wav", "fsdd.tar.gz"])
        self.assertEqual((self.work / "data/speech/1_a_0.wav").read_bytes(), b"RIFF")
        with tarfile.open(self.work / "data/speech/fsdd.tar.gz") as archive:
            self.assertEqual(archive.getnames(), ["recordings/1_a_0.wav"])

    def test_a_wrong_checksum_writes_nothing(self):
        self.serve("series", SERIES)
        self.sha256 = None
        self.expect(1, f"must have {SETS['series'].source.sha256}", "series")
        self.assertEqual(self.names(), [])

    def test_a_failed_download_writes_nothing(self):
        self.expect(1, "404", "series")
        self.server.cuts = True
        self.serve("series", SERIES)
        self.expect(1, "cut off after", "series")
        self.server.says_length = False
        self.expect(1, "checksum", "series")
        self.serve_speech()
        self.expect(1, "cut off", "speech")
        self.assertEqual(self.names(), [])

    def test_what_the_user_has_there_is_kept(self):
        self.serve("series", SERIES)
        (self.work / "data/series").mkdir(parents=True)
        mine = [self.work / "data/series/series.csv", self.work / "data/speech"]
        for path in mine:
            path.write_text("mine")
        self.expect(0, "already there", "series")
        self.expect(1, "Move it away", "speech")
        self.assertEqual(self.server.requests, 0)
        self.expect(1, "cannot write", "series", root="data/speech")
        self.assertEqual([path.read_text() for path in mine], ["mine", "mine"])

    def test_an_empty_folder_is_filled(self):
        self.serve("series", SERIES)
        (self.work / "data/series").mkdir(parents=True)
        self.expect(0, "Wrote", "series")
        self.assertEqual(self.names("data/series"), ["series.csv"])

    def test_an_unknown_name_lists_the_known_ones(self):
        self.expect(2, "fashion-mnist", "mnist")


if __name__ == "__main__":
    unittest.main()
