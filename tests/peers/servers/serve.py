"""The command line that every server shares: `stdio`, or `http` on a free loopback port."""

import sys

import uvicorn


class AnnouncingServer(uvicorn.Server):
    async def startup(self, sockets=None):
        await super().startup(sockets)
        host, port = self.servers[0].sockets[0].getsockname()
        print(f"listening http://{host}:{port}/mcp", flush=True)


def serve(mcp, **http_options):
    match sys.argv[1:]:
        case ["stdio"]:
            mcp.run("stdio")
        case ["http"]:
            config = uvicorn.Config(
                mcp.streamable_http_app(**http_options),
                host="127.0.0.1",
                port=0,
                log_level="warning",
                timeout_graceful_shutdown=1,
            )
            AnnouncingServer(config).run()
        case _:
            sys.exit(f"usage: {sys.argv[0]} stdio|http")
