"""A server and a client made with MCP's official SDK: `serve`, or `use URL MODE...`."""

import asyncio
import socket
import sys
from collections.abc import Awaitable

import uvicorn
from mcp import Client, MCPError
from mcp.client.session import ClientRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import ElicitRequestParams, ElicitResult
from pydantic import BaseModel

server = MCPServer("tracker", log_level="ERROR")


class Consent(BaseModel):
    word: str


def arrived(what: str) -> str:
    print(what, flush=True)
    return what


@server.tool()
def search(text: str) -> str:
    return arrived(f"search {text}")


@server.tool()
async def create(text: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return arrived(f"create {text}")


@server.tool()
async def confirm(context: Context) -> str:
    answer = await context.elicit("Sure?", Consent)
    return arrived(f"confirm {answer.action}")


@server.tool()
def delete(text: str) -> str:
    return arrived(f"delete {text}")


@server.resource("notes://{shelf}/{name}")
def note(shelf: str, name: str) -> str:
    return arrived(f"note {shelf}/{name}")


@server.prompt()
def triage() -> str:
    return arrived("prompt triage")


@server.prompt()
def hidden() -> str:
    return arrived("prompt hidden")


def serve() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    security = TransportSecuritySettings(allowed_hosts=["api.example.test"])
    app = server.streamable_http_app(transport_security=security)
    config = uvicorn.Config(
        app, ssl_keyfile="server.key", ssl_certfile="server.pem", log_level="error"
    )
    uvicorn.Server(config).run([listener])


async def consent(context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
    return ElicitResult(action="accept", content={"word": "yes"})


async def progress(progress: float, total: float | None, message: str | None) -> None:
    print("progress")


async def show(step: Awaitable[object]) -> None:
    try:
        print("failed" if getattr(await step, "is_error", False) else "ok")
    except MCPError as error:
        print(error.data["code"])


async def use(url: str, mode: str) -> None:
    async with Client(url, mode=mode, elicitation_callback=consent) as client:
        print(client.protocol_version, len((await client.list_tools()).tools), "tools")
        await show(client.call_tool("search", {"text": "a"}))
        await show(client.call_tool("create", {"text": "b"}, progress_callback=progress))
        await show(client.call_tool("delete", {"text": "c"}))
        await show(client.read_resource("notes://public/a"))
        await show(client.read_resource("notes://private/a"))
        await show(client.get_prompt("triage"))
        await show(client.get_prompt("hidden"))
        # Only a session lets a server ask in the middle of its answer.
        if mode == "legacy":
            await show(client.call_tool("confirm"))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        for mode in sys.argv[3:]:
            asyncio.run(use(sys.argv[2], mode))
