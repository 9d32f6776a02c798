"""The command line that every server shares: `stdio`, or `http` on a free loopback port."""

import sys

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse


class AnnouncingServer(uvicorn.Server):
    async def startup(self, sockets=None):
        await super().startup(sockets)
        host, port = self.servers[0].sockets[0].getsockname()
        print(f"listening http://{host}:{port}/mcp", flush=True)


def with_one_era_urls(app):
    """With `?only=legacy` or `?only=modern` in its URL, the server turns down the other era."""

    async def filtered(scope, receive, send):
        handler = app
        if scope["type"] == "http":
            request = Request(scope)
            is_modern = request.headers.get("mcp-protocol-version", "") >= "2026"
            if request.query_params.get("only") == ("legacy" if is_modern else "modern"):
                error = {"code": -32600, "message": "Unsupported protocol version"}
                handler = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        await handler(scope, receive, send)

    return filtered


def serve(mcp, **http_options):
    match sys.argv[1:]:
        case ["stdio"]:
            mcp.run("stdio")
        case ["http"]:
            config = uvicorn.Config(
                with_one_era_urls(mcp.streamable_http_app(**http_options)),
                host="127.0.0.1",
                port=0,
                log_level="warning",
                timeout_graceful_shutdown=1,
            )
            AnnouncingServer(config).run()
        case _:
            sys.exit(f"usage: {sys.argv[0]} stdio|http")
