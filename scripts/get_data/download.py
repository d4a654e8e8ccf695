"""Downloads files of a GitHub repository at one commit, and checks their contents."""

import hashlib
import http.client
import io
import tarfile
import urllib.request
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath

from . import DataError, Files

MOST_BYTES = 200 << 20  # Far above any set, so that a wrong answer cannot fill the memory.


@dataclass(frozen=True)
class Source:
    repository: str
    commit: str
    sha256: str  # See `checksum`.
    paths: tuple[str, ...] = ()  # The files to download, one by one.
    folder: str = ""  # In place of `paths`: a folder to take from the repository's archive.


def checksum(files: Files) -> str:
    """Returns what `LC_ALL=C; sha256sum PATH... | sha256sum` prints for the sorted paths.

    The sum covers the files and not their archive, whose bytes GitHub may change.
    """
    lines = (f"{hashlib.sha256(files[path]).hexdigest()}  {path}\n" for path in sorted(files))
    return hashlib.sha256("".join(lines).encode(errors="replace")).hexdigest()


def _get(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            body: bytes = response.read(MOST_BYTES + 1)
            promised = int(response.headers.get("Content-Length", 0))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DataError(f"cannot download {url}: {error}.") from error
    if len(body) > MOST_BYTES:
        raise DataError(f"{url} is larger than {MOST_BYTES} bytes, so it is not the data.")
    if len(body) < promised:
        raise DataError(f"{url} was cut off after {len(body)} of {promised} bytes. Try again.")
    return body


def _folder_of_archive(url: str, folder: str) -> Files:
    """Reads the plain files directly in TOP/folder into memory. No member reaches the disk."""
    files: Files = {}
    total_bytes = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(_get(url)), mode="r:gz") as archive:
            for member in archive:
                total_bytes += member.size
                if total_bytes > MOST_BYTES:
                    raise DataError(f"{url} holds more than {MOST_BYTES} bytes.")
                parts = PurePosixPath(member.name).parts[1:]
                wanted = member.isfile() and parts[:-1] == (folder,)
                contents = archive.extractfile(member) if wanted else None
                if contents:
                    files["/".join(parts)] = contents.read()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise DataError(f"{url} is cut off, or is no archive: {error}. Try again.") from error
    return files


def download(source: Source, mirror: str | None) -> Files:
    """Returns the source's files, if they have its checksum. A mirror replaces GitHub's hosts."""
    if source.folder:
        host = mirror or "https://codeload.github.com"
        url = f"{host}/{source.repository}/tar.gz/{source.commit}"
        files = _folder_of_archive(url, source.folder)
    else:
        host = mirror or "https://raw.githubusercontent.com"
        url = f"{host}/{source.repository}/{source.commit}"
        files = {path: _get(f"{url}/{path}") for path in source.paths}
    found = checksum(files)
    if found != source.sha256:
        raise DataError(
            f"the files from {url} have the checksum {found}, but must have {source.sha256}. "
            "Nothing was written. Try again, or from another network."
        )
    return files
