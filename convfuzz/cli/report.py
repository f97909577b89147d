from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convfuzz.cli import options


@options.taking("out")
def report(
    settings: options.Settings,
    campaign: Annotated[str | None, Argument(help="Its id. Default: the latest.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: report.html in --out."),
    ] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the Markdown summary.")
    ] = None,
    junit: options.Junit = None,
) -> None:
    """Write a campaign's findings and heat map as one HTML file."""
    from convfuzz.cli import publishing
    from convfuzz.cli.campaigns import chosen_summary
    from convfuzz.reporting import terminal
    from convfuzz.reporting.html_report import html_report
    from convfuzz.store.store import Store

    with Store(settings.folder, create=False, only_reading=True) as store:
        chosen = settings.report(chosen_summary(store, campaign))
    page = output or settings.folder / "report.html"
    for path in (page, markdown, junit):
        publishing.require_writable(path)
    publishing.write(page, html_report(chosen))
    publishing.publish([chosen], markdown, junit)
    terminal.say(f"Wrote the report of campaign {chosen.campaign} to {page}")
