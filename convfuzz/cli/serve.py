from typing import Annotated

from typer import Option

from convfuzz.cli import options


@options.taking("workers", "out", "baseline")
def serve(
    settings: options.Settings,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but a loopback address needs --token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None,
        Option(metavar="TEXT", envvar="CONVFUZZ_TOKEN", help="What every client must present."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A further host name to answer to, such as a proxy's."),
    ] = None,
) -> None:
    """Start the dashboard: run campaigns and work through findings in a browser."""
    from convfuzz_server import app
    from convfuzz_server.guard import Access
    from convfuzz_server.workspace import Workspace

    access = Access(host, token, tuple(allow_host or ()))
    with app.listening(host, port) as listener:
        workspace = Workspace(settings)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"The dashboard for {workspace.folder} is at {address} (Ctrl-C stops it)", flush=True)
        app.run(workspace, access, listener)
