"""Decompress an input file, within the size limit of an uncompressed one."""

import importlib
import io
import zipfile
from pathlib import PurePath, PurePosixPath
from typing import IO

from seulab.data.readers.parser_errors import translate_parser_errors
from seulab.errors import InputError
from seulab.io import files

#: The module of the standard library that opens each kind of compressed stream.
_MODULE_NAMES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
COMPRESSION_SUFFIXES = (*_MODULE_NAMES, ".zip")
_CHUNK_SIZE = 2**24


def strip_compression_suffix(path: PurePath) -> PurePath:
    """Return `path` without a final suffix such as .gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path


def unpack_file(content: bytes, path: PurePath) -> tuple[bytes, str]:
    """Return the uncompressed `content` of `path`, and the lower-case suffix of its format."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _extract_only_member(content)
    if suffix in _MODULE_NAMES:
        content = decompress_stream(content, suffix)
    return content, strip_compression_suffix(path).suffix.lower()


def decompress_stream(content: bytes, suffix: str) -> bytes:
    """Decompress `content`, whose compression has the file suffix `suffix`."""
    module = importlib.import_module(_MODULE_NAMES[suffix])
    with translate_parser_errors(f"{suffix} format"), module.open(io.BytesIO(content)) as file:
        return _read_within_limit(file)


def validate_archive_size(archive: zipfile.ZipFile) -> None:
    """Raise if the members of `archive` together exceed the size limit."""
    _validate_size(sum(member.file_size for member in archive.infolist()))


def _extract_only_member(content: bytes) -> tuple[bytes, str]:
    with translate_parser_errors(".zip format"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [
            member
            for member in archive.infolist()
            if not (member.is_dir() or PurePosixPath(member.filename).name.startswith("."))
        ]
        if len(members) != 1:
            advice = "; extract it, and give the directory" * bool(members)
            raise InputError(f"the archive holds {len(members):,} files, not one{advice}")
        if members[0].flag_bits & 1:
            raise InputError("the archive needs a password; extract it first")
        validate_archive_size(archive)
        with archive.open(members[0]) as file:
            return _read_within_limit(file), PurePosixPath(members[0].filename).suffix.lower()


def _read_within_limit(file: IO[bytes]) -> bytes:
    output = io.BytesIO()
    while chunk := file.read(_CHUNK_SIZE):
        _validate_size(output.tell() + len(chunk))
        output.write(chunk)
    return output.getvalue()


def _validate_size(byte_count: int) -> None:
    if byte_count > files.MAX_BYTES:
        raise InputError(
            f"uncompressed, the file is larger than the limit of {files.MAX_BYTES // 10**6} MB"
        )
