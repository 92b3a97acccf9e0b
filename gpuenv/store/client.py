"""The one HTTP client. It sorts failures into those worth retrying and the rest."""

import contextlib
import email.utils
import os
import re
import ssl
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx
import truststore

import gpuenv
from gpuenv.errors import GpuenvError

T = TypeVar("T")

_WAITS = (0.25, 0.5, 1.0, 2.0)  # seconds between attempts that get no further
_LONGEST_WAIT = 60.0
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501, 505, 511}


class TransientError(GpuenvError):
    def __init__(self, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True)
class Page:
    url: str  # after redirects
    content_type: str
    content: bytes


@dataclass(frozen=True)
class Body:
    start: int  # where in the file the chunks begin
    total: int | None
    chunks: Iterator[bytes]


def shown(url: str) -> str:
    """`url` without the places in which credentials travel."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*|/t/[^/]+(?=/)", "", url)


class Client:
    def __init__(self, cancelled: threading.Event) -> None:
        self.cancelled = cancelled
        self._logins: dict[tuple[str, str, int | None], tuple[str, str]] = {}
        named_authorities = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
        try:
            self._http = httpx.Client(
                verify=ssl.create_default_context()
                if named_authorities
                else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                follow_redirects=True,
                timeout=30,
                headers={"User-Agent": f"gpuenv/{gpuenv.__version__}"},
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            hint = "check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY; only HTTP proxies are supported"
            raise GpuenvError("cannot use the proxy that is configured", hint) from error

    def close(self) -> None:
        self._http.close()

    def retry(self, attempt: Callable[[], T], position: Callable[[], int] = lambda: 0) -> T:
        """Repeat after transient failures, for as long as `position` keeps rising."""
        furthest, waits = position(), iter(_WAITS)
        while True:
            try:
                return attempt()
            except TransientError as error:
                wait: float | None = 0.0
                if position() > furthest:
                    furthest, waits = position(), iter(_WAITS)
                else:
                    wait = next(waits, None)
                if wait is None:
                    raise
                if self.cancelled.wait(min(max(wait, error.wait), _LONGEST_WAIT)):
                    raise CancelledError from error

    def page(self, url: str, accept: str = "*/*") -> Page:
        def attempt() -> Page:
            with self._get(url, {"Accept": accept}) as response:
                content_type = response.headers.get("Content-Type", "")
                return Page(str(response.url), content_type, response.read())

        return self.retry(attempt)

    def size(self, url: str) -> int | None:
        def attempt() -> int | None:
            with self.body(url, 0) as body:  # not every registry answers HEAD
                return body.total

        return self.retry(attempt)

    @contextlib.contextmanager
    def body(self, url: str, offset: int) -> Iterator[Body]:
        """A file from `offset` on, or from its start if the server knows no ranges."""
        # Ranges count encoded bytes, and the hash is that of the file as it is served.
        headers = {"Accept-Encoding": "identity"} | (
            {"Range": f"bytes={offset}-"} if offset else {}
        )
        with self._get(url, headers) as response:
            span = re.fullmatch(
                r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", "")
            )
            if response.status_code == 416:
                yield Body(offset, None, iter(()))
            elif response.status_code == 206 and span:
                yield Body(int(span[1]), _number(span[2]), response.iter_raw())
            else:
                yield Body(0, _number(response.headers.get("Content-Length")), response.iter_raw())

    @contextlib.contextmanager
    def _get(self, url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        if url.startswith("file:"):
            yield _file_response(url)
            return
        try:
            with self._http.stream("GET", url, headers=headers, auth=self._login(url)) as response:
                status = response.status_code
                if not response.is_success and not (status == 416 and "Range" in headers):
                    answer = f"{shown(url)} answered {status} {response.reason_phrase}".rstrip()
                    if status in _TRANSIENT_STATUSES:
                        raise TransientError(answer, _retry_after(response))
                    raise GpuenvError(answer)
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
            raise GpuenvError(f"`{shown(url)}` is not an http, https or file URL") from error
        except httpx.HTTPError as error:
            message = f"{shown(url)}: {error or type(error).__name__}"
            if "CERTIFICATE_VERIFY_FAILED" in message:
                hint = "behind a private certificate authority, set SSL_CERT_FILE to its file"
                raise GpuenvError(message, hint) from error
            kind = TransientError if isinstance(error, httpx.TransportError) else GpuenvError
            raise kind(message) from error

    def _login(self, url: str) -> tuple[str, str] | None:
        """Credentials in a registry's address also serve its files, on that origin alone."""
        parsed = httpx.URL(url)
        origin = (parsed.scheme, parsed.host, parsed.port)
        if parsed.userinfo:
            self._logins[origin] = (parsed.username, parsed.password)
        return self._logins.get(origin)


def _file_response(url: str) -> httpx.Response:
    """A local file, as a server would send it."""
    path = Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path))
    if path.is_dir():
        path /= "index.html"
    if not path.is_file():
        raise GpuenvError(f"there is no file {path}")

    def chunks() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")

    headers = {"Content-Length": str(path.stat().st_size)}
    return httpx.Response(200, headers=headers, content=chunks(), request=httpx.Request("GET", url))


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "")
    date = email.utils.parsedate_tz(text)
    return email.utils.mktime_tz(date) - time.time() if date else _number(text) or 0
