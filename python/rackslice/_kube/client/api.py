"""Raw JSON calls to the API server. The official client supplies credentials and TLS."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode

import urllib3
from kubernetes import client, config

from rackslice import RacksliceError, __version__
from rackslice._kube.client import Json

_CONNECTIONS = 32


class ApiError(RacksliceError):
    """A call failed. With `status` 0 there was no answer, so a write may have taken effect."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def connect(kubeconfig: str | None, context: str | None = None) -> "Api":
    """Use the given kubeconfig; else $KUBECONFIG, the pod's service account, or ~/.kube/config."""
    configuration = client.Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=configuration)
        else:
            config.load_kube_config(path, context, configuration, persist_config=False)
    except Exception as error:  # The loader lets YAML, type and base64 errors through.
        cause = " ".join(str(error).split())
        raise ApiError(f"cannot use {path or 'the default kubeconfig'}: {cause}") from error
    return Api(configuration)


class Api:
    """One API server. Every call has a time-out and is tried once. Threads may share it."""

    def __init__(self, configuration: client.Configuration) -> None:
        configuration.connection_pool_maxsize = _CONNECTIONS
        self._configuration = configuration
        self._connections = client.rest.RESTClientObject(configuration).pool_manager
        self.host: str = configuration.host
        self.may_write: Callable[[], bool] = lambda: True

    def call(self, method: str, path: str, body: object = None, *, timeout_s: float = 15) -> Json:
        """A PATCH is a JSON patch when `body` is a list, and otherwise a merge patch."""
        if method != "GET" and not self.may_write():
            raise ApiError(f"{method} {path}: not sent, since this process does not lead", 403)
        with self._open(method, path, body, timeout_s) as response:
            answer: Json = json.loads(response.read())
            return answer

    def find(self, path: str, *, timeout_s: float = 15) -> Json | None:
        """The object at `path`, if there is one."""
        try:
            return self.call("GET", path, timeout_s=timeout_s)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Json]:
        """Every object of a list. It is empty if the cluster lacks the kind."""
        try:
            for page in self.pages(path, query or {}):
                yield from page["items"]
        except ApiError as error:
            if error.status != 404:
                raise

    def pages(self, path: str, query: Mapping[str, str], *, items: int = 500) -> Iterator[Json]:
        """A list in pieces, so that a large cluster's pods are never all in memory."""
        position: dict[str, str] = {}
        while True:
            arguments = urlencode({**query, **position, "limit": items})
            page = self.call("GET", f"{path}?{arguments}", timeout_s=60)
            yield page
            if not page["metadata"].get("continue"):
                return
            position = {"continue": page["metadata"]["continue"]}

    @contextmanager
    def watch(self, path: str, query: Mapping[str, str], seconds: int) -> Iterator[Iterator[Json]]:
        """Open a watch, which the server ends after `seconds`, and give its events."""
        fixed = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        url = f"{path}?{urlencode({**query, **fixed})}"
        with self._open("GET", url, None, seconds + 15) as response:
            yield map(json.loads, response)

    @contextmanager
    def _open(
        self, method: str, path: str, body: object, timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = {"Accept": "application/json", "User-Agent": f"rackslice/{__version__}"}
        # Asked for on every call: this is what refreshes an expired token.
        for setting in self._configuration.auth_settings().values():
            if setting["value"]:
                headers[setting["key"]] = setting["value"]
        if body is not None:
            patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
            headers["Content-Type"] = f"application/{patch if method == 'PATCH' else 'json'}"
        call = f"{method} {path.partition('?')[0]}"
        try:
            response = self._connections.request(
                method,
                self.host + path,
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout_s, 5), read=timeout_s),
                retries=False,
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise ApiError(f"{call}: {_complaint(response)}", response.status)
                yield response
            finally:
                # Closing matters only to a connection with unread data, which cannot be reused.
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError) as error:
            raise ApiError(f"{call}: no answer from {self.host}: {error}") from error


def _complaint(response: urllib3.BaseHTTPResponse) -> str:
    text = response.read().decode(errors="replace")
    try:
        text = json.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        text = text.strip()
    return f"{response.status} {text[:500]}"
