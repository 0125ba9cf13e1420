"""The playground's HTTP interface: one page, its script, and one endpoint that solves a state."""

import logging
from collections.abc import Callable
from threading import Thread

import msgspec
from flask import Flask, Response, abort, request
from jinja2 import ChoiceLoader, PackageLoader
from waitress.server import create_server

from svmcli.errors import Option, SvmcliError
from svmcli.explain.rendering import get_environment
from svmcli.playground.export import FILE_NAME
from svmcli.playground.limits import MAX_REQUEST_BYTES
from svmcli.playground.solution import solve_state
from svmcli.playground.workspace import State, Workspace

LOOPBACK_ADDRESS = "127.0.0.1"
INTERRUPT_POLL_SECONDS = 0.05
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(workspace: Workspace) -> Flask:
    app = Flask(__name__, static_folder=None)
    # Another site can point its own host name at the loopback address, and so pass the check of Origin.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK_ADDRESS, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    loader = ChoiceLoader([PackageLoader("svmcli.playground"), PackageLoader("svmcli.explain")])
    environment = get_environment("html").overlay(loader=loader)

    def render_template(name: str) -> str:
        return environment.get_template(name).render(
            choices=workspace.describe_choices(), file_name=FILE_NAME
        )

    @app.before_request
    def check_origin() -> None:
        own_origin = f"http://{request.host}"
        if request.headers.get("Origin", own_origin) != own_origin:
            abort(403, "The playground answers only its own page.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.get("/")
    def get_page() -> str:
        return render_template("playground.html.jinja")

    @app.get("/playground.js")
    def get_script() -> Response:
        return Response(render_template("playground.js"), mimetype="text/javascript")

    @app.post("/solve")
    def solve_request() -> Response:
        if not request.is_json:
            abort(415, "The state must be sent as application/json.")
        try:
            state = msgspec.json.decode(request.get_data(), type=State)
            workspace.validate_state(state)
        except (msgspec.DecodeError, UnicodeError) as error:
            return Response(f"Invalid state: {error}", 400, mimetype="text/plain")
        return Response(msgspec.json.encode(solve_state(workspace, state)), mimetype="application/json")

    return app


def serve_workspace(workspace: Workspace, port: int, announce_url: Callable[[str], None]) -> None:
    """Serve until interrupted. Port 0 selects a free one."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        # One worker thread solves one state at a time; Waitress buffers the connections around it.
        server = create_server(
            create_app(workspace),
            host=LOOPBACK_ADDRESS,
            port=port,
            threads=1,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
    except OSError as error:
        raise SvmcliError(
            t"cannot listen on {LOOPBACK_ADDRESS}:{port}: {error.strerror}. "
            t"Give another {Option('port')}, or none for a free one."
        ) from None
    thread = Thread(target=server.run, daemon=True)
    thread.start()
    announce_url(f"http://{LOOPBACK_ADDRESS}:{server.effective_port}/")
    while thread.is_alive():  # A wait without a timeout would not see Ctrl-C.
        thread.join(INTERRUPT_POLL_SECONDS)
