"""The files of one document, read as they are needed and only from permitted folders."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paceline import ConfigError

from ._parsing import parse

_MAX_BYTES = 64 << 20


class Location(NamedTuple):
    file: str
    keys: tuple[str, ...] = ()

    def __truediv__(self, key: str) -> "Location":
        return Location(self.file, (*self.keys, key))

    @property
    def pointer(self) -> str:
        return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in self.keys)

    def __str__(self) -> str:
        return f"{self.file}#{self.pointer}" if self.keys else self.file


class DocumentError(ConfigError):
    """Part of a document cannot be read."""

    def __init__(self, cause: str, location: Location) -> None:
        super().__init__(f"{location}: {cause}")
        self.cause = cause
        self.location = location


class BrokenRef(DocumentError):
    """A `$ref` leads nowhere, or to a place that is not read."""


class RemoteRef(BrokenRef):
    """A `$ref` is a URL."""


class Files:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = [os.path.realpath(folder) for folder in folders]
        self._bytes_left = _MAX_BYTES
        self._loaded: dict[str, Any] = {}
        self._targets: dict[tuple[str, str], tuple[Any, Location]] = {}

    def load(self, file: str) -> Any:
        """Return a file's data. Callers must not change it, as aliases share objects."""
        real = os.path.realpath(file)
        if real not in self._loaded:
            try:
                self._loaded[real] = parse(self._read(file))
            except OSError as error:
                self._loaded[real] = ValueError(f"cannot be read: {error.strerror}")
            except ValueError as error:
                self._loaded[real] = error
        if isinstance(self._loaded[real], ValueError):
            raise DocumentError(str(self._loaded[real]), Location(file))
        return self._loaded[real]

    def follow(self, ref: str, at: Location) -> tuple[Any, Location]:
        """Return what a `$ref` names, and where that is."""
        if (at.file, ref) not in self._targets:
            try:
                self._targets[at.file, ref] = self._find(ref, at)
            except BrokenRef:
                raise
            except ValueError as error:
                raise BrokenRef(f"the $ref {ref!r:.200} is broken: {error}", at) from None
        return self._targets[at.file, ref]

    def _read(self, file: str) -> bytes:
        with Path(file).open("rb") as stream:
            content = stream.read(self._bytes_left + 1)
        if len(content) > self._bytes_left:
            raise ValueError(f"too large: a document can be up to {_MAX_BYTES >> 20} MB in all")
        self._bytes_left -= len(content)
        return content

    def _find(self, ref: str, at: Location) -> tuple[Any, Location]:
        url = urlsplit(ref.strip())
        if url.scheme or url.netloc:
            # Without its user and query, which may hold secrets.
            address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}#{url.fragment}"
            raise RemoteRef(f"the $ref {address.rstrip('#')!r} is remote, and none is fetched", at)
        target = Location(self._permitted(at.file, unquote(url.path)) if url.path else at.file)
        value = self.load(target.file)
        start, *keys = unquote(url.fragment).split("/")
        if start:
            raise ValueError("what follows # must be a JSON pointer, as in #/components")
        for key in (key.replace("~1", "/").replace("~0", "~") for key in keys):
            if isinstance(value, dict) and key in value:
                value = value[key]
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                raise ValueError(f"there is no {key!r} in {target}")
            target /= key
        return value, target

    def _permitted(self, referrer: str, relative: str) -> str:
        file = os.path.normpath(Path(referrer).parent / relative)
        real = Path(os.path.realpath(file))
        if not any(map(real.is_relative_to, self._folders)):
            raise ValueError(
                "it leads outside the folder of the configuration or the document; "
                "to permit that, add the folder to openapi.allow_folders"
            )
        if not os.path.isfile(real):  # noqa: PTH113 (Path.is_file raises on a long name)
            raise ValueError(f"there is no file {file}")
        return file
