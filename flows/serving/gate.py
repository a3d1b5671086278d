"""The two UIs as uvicorn serves them, behind one token.

Loopback is open to every user of the machine and to every page in a browser. By default Prefect takes any origin and
no password, and MLflow has no password.
"""

import base64
import hashlib
import hmac
import os

from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "_ROLLPROOF_TOKEN"

# Prefect's UI keeps its password where its own login page would put it.
_SIGN_IN = """<!doctype html><title>Signing in</title><script>
const address = new URL(location);
localStorage.setItem("prefect-password", btoa(address.searchParams.get("token")));
address.searchParams.delete("token");
location.replace(address);
</script>"""


def prefect_app() -> ASGIApp:
    """Prefect checks the token itself, as its password, since its clients send that inside their WebSockets."""
    from prefect.server.api.server import create_app

    return _gated(create_app(), checks_token=True)


def mlflow_app() -> ASGIApp:
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

    from rollproof.report.tracking.address import embedded_database
    from rollproof.report.tracking.client import connect

    os.environ[BACKEND_STORE_URI_ENV_VAR] = connect("rollproof")[0].tracking_uri
    os.environ[ARTIFACT_ROOT_ENV_VAR] = embedded_database().with_name("artifacts").as_uri()
    from mlflow.server.fastapi_app import create_fastapi_app

    return _gated(create_fastapi_app(), checks_token=False)


def _gated(app: ASGIApp, checks_token: bool) -> ASGIApp:
    token = os.environ[TOKEN_VARIABLE]
    # A browser sends a cookie to every port of a host. So one link opens both UIs, and the cookie is not the token.
    cookie, ticket = f"rollproof-{_digest(os.environ['ROLLPROOF_HOME'])[:8]}", _digest(token)
    basic = "Basic " + base64.b64encode(f"rollproof:{token}".encode()).decode()

    def own_answer(request: HTTPConnection) -> Response | None:
        if request.headers.get("origin") not in (None, f"http://{request.headers['host']}"):
            return PlainTextResponse("Requests from other pages are refused.", 403)
        if "/mlflow/assistant" in request.scope["path"]:
            return PlainTextResponse("MLflow's assistant runs commands on this machine, so it is off.", 403)
        if request.scope["type"] == "http" and _same(request.query_params.get("token"), token):
            page = HTMLResponse(_SIGN_IN, headers={"cache-control": "no-store", "referrer-policy": "no-referrer"})
            page.set_cookie(cookie, ticket, httponly=True, samesite="strict")
            return page
        if checks_token or _same(request.cookies.get(cookie), ticket):
            return None
        if _same(request.headers.get("authorization"), basic):
            return None
        return PlainTextResponse("Open the link that `rollproof serve` printed. It changes at each start.", 401)

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else own_answer(HTTPConnection(scope))
        await (answer or app)(scope, receive, send)

    return TrustedHostMiddleware(gate, ["127.0.0.1", "localhost"])


def _same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(), secret.encode())


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
