"""AdmissionReviews over HTTPS."""

import base64
import json
from collections.abc import Callable
from contextlib import AbstractContextManager

from rackslice._kube.client import Json
from rackslice._kube.webhook.certificate import Certificate
from rackslice._service.web import Handler, served

# The API server takes no object over 3 MiB.
_MOST_BYTES = 4 << 20


def serving_reviews(
    address: tuple[str, int],
    certificate: Certificate,
    patches: Callable[[str, Json], list[Json]],
    failed: Callable[[Exception], None],
) -> AbstractContextManager[int]:
    """It refuses nothing. After an error, the hook's failure policy decides."""

    class Reviews(Handler):
        protocol_version = "HTTP/1.1"
        # Longer than the API server keeps an idle connection, or it could pick one as it closes.
        timeout = 120

        def setup(self) -> None:
            self.request.settimeout(Handler.timeout)
            self.request = certificate.context.wrap_socket(self.request, server_side=True)
            super().setup()

        def finish(self) -> None:
            with self.request:
                super().finish()

        def do_POST(self) -> None:
            try:
                size = min(max(0, int(self.headers["Content-Length"])), _MOST_BYTES)
                answer = _answer(json.loads(self.rfile.read(size)), patches)
            except Exception as error:
                failed(error)
                self.close_connection = True
                self.reply(500, b"the request could not be reviewed\n")
            else:
                self.reply(200, json.dumps(answer).encode(), "application/json")

    return served(address, Reviews)


def _answer(review: Json, patches: Callable[[str, Json], list[Json]]) -> Json:
    request = review["request"]
    response = {"uid": request["uid"], "allowed": True}
    if found := patches(request["namespace"], request["object"]):
        encoded = base64.b64encode(json.dumps(found).encode()).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
