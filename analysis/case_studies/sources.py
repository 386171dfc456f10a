"""Download the case studies' data sets, none of which is in this repository."""

import fnmatch
import hashlib
import http.client
import io
import os
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from seulab.errors import SeulabError
from seulab.io import files

#: The files of every data set, in the format of `sha256sum`.
CHECKSUM_PATH = Path(__file__).with_name("SHA256SUMS")
_TIMEOUT_SECONDS = 60


class Source(NamedTuple):
    """The members that match `pattern` in the ZIP archive of a pinned commit."""

    url: str
    pattern: str


_LANGUAGE_MODEL_URL = (
    "https://github.com/jeffhelzner/seu-sensitivity/archive/"
    "0f3ba6631aa28023b380af9caf27ce99781650a1.zip"
)
_PEOPLE_URL = (
    "https://github.com/DVS-Lab/risk-ambiguity-DataInBrief/archive/"
    "1d38cd62fae62402bf6dd0af05dd09e292020f92.zip"
)
#: By directory, relative to $SEULAB_DATA or the download directory.
SOURCES = {
    **{
        f"llm_choices/{study}": Source(
            _LANGUAGE_MODEL_URL, f"*/reports/applications/{study}/data/stan_data_T*.json"
        )
        for study in ("temperature_study", "gpt4o_ellsberg_study")
    },
    "risk_ambiguity": Source(_PEOPLE_URL, "*/beh_risk_amb_Exp1/sub-*/beh/*_beh.tsv"),
    "two_outcome_gambles": Source(
        "https://github.com/JanaJarecki/cognitivemodels/archive/"
        "a5d779981ec45aeef363f6101d954048f616835b.zip",
        "*/data/cpttest.RData",
    ),
    "mixed_gambles": Source(
        "https://github.com/OpenNeuroDatasets/ds000005/archive/"
        "b094fc2f41487f92d382a1a432165ae58caae386.zip",
        "*/sub-*/func/*_events.tsv",
    ),
}


def fetch_dataset(name: str, download_directory: Path) -> Path:
    """Return the directory of data set `name`: in $SEULAB_DATA if that is set, else downloaded."""
    if data_root := os.environ.get("SEULAB_DATA"):
        if not (directory := Path(data_root, name)).is_dir():
            raise SeulabError(f"SEULAB_DATA is set, but {directory} is not a directory")
        return directory
    directory, source = download_directory / name, SOURCES[name]
    checksums = read_checksums(name)
    cached = {path.name: path.read_bytes() for path in directory.glob("*") if path.is_file()}
    if _find_mismatch(cached, checksums):
        try:
            contents = _download_members(source)
            if mismatch := _find_mismatch(contents, checksums):
                raise SeulabError(f"{mismatch}, so it is not the published data set")
        except SeulabError as error:
            raise SeulabError(
                f"could not download {source.url}: {error}. Nothing was saved. "
                f"To use a local copy, put it in DIR/{name} and set SEULAB_DATA=DIR"
            ) from None
        for file_name in checksums:
            with files.replace_atomically(directory / file_name) as temporary_path:
                temporary_path.write_bytes(contents[file_name])
    return directory


def read_checksums(name: str) -> dict[str, str]:
    """Return the SHA-256 of each file of the data set `name`, by file name."""
    rows = (line.split() for line in CHECKSUM_PATH.read_text().splitlines())
    paths = {PurePosixPath(path): checksum for checksum, path in rows}
    return {path.name: checksum for path, checksum in paths.items() if str(path.parent) == name}


def _download_members(source: Source) -> dict[str, bytes]:
    """Return the matching members of `source`, by file name."""
    try:
        with urllib.request.urlopen(source.url, timeout=_TIMEOUT_SECONDS) as response:
            archive = zipfile.ZipFile(io.BytesIO(response.read()))
        members = fnmatch.filter(archive.namelist(), source.pattern)
        return {PurePosixPath(member).name: archive.read(member) for member in members}
    except http.client.IncompleteRead, ConnectionError:
        raise SeulabError("the connection was dropped before the end; try again") from None
    except TimeoutError:
        raise SeulabError(f"the server sent nothing for {_TIMEOUT_SECONDS} s; try again") from None
    except zipfile.BadZipFile, zlib.error:
        raise SeulabError("the response is not a complete ZIP archive; try again") from None
    except urllib.error.HTTPError as error:
        error.close()
        raise SeulabError(f"the server answered {error.code} {error.reason}") from None
    except (OSError, http.client.HTTPException) as error:
        raise SeulabError(f"the connection failed ({getattr(error, 'reason', error)})") from None


def _find_mismatch(contents: dict[str, bytes], checksums: dict[str, str]) -> str | None:
    """Describe the first file of `checksums` that is missing from `contents` or differs."""
    for file_name, expected in checksums.items():
        if file_name not in contents:
            return f"it has no file {file_name}"
        if (actual := hashlib.sha256(contents[file_name]).hexdigest()) != expected:
            return f"the SHA-256 of {file_name} is {actual}, not {expected}"
    return None
