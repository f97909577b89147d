from typing import Annotated

from typer import Argument, Option

from convfuzz.cli import options


@options.taking("out")
def findings(
    settings: options.Settings,
    words: Annotated[
        list[str] | None, Argument(metavar="WORD...", help="In the title, id or message.")
    ] = None,
    status: Annotated[str | None, Option(metavar="worse|new|known|fixed")] = None,
    kind: Annotated[str | None, Option(metavar="KIND", help="Such as value or error.")] = None,
    op: Annotated[str | None, Option(metavar="NAME")] = None,
    opset: Annotated[int | None, Option(metavar="N")] = None,
    target: Annotated[str | None, Option(metavar="NAME")] = None,
    mode: Annotated[str | None, Option(metavar="MODE")] = None,
    as_json: options.Json = False,
) -> None:
    """List the stored findings, those that would cost a user the most first."""
    from convfuzz.campaign.options.arguments import one_of
    from convfuzz.reporting import terminal
    from convfuzz.reporting.builder import fault_report
    from convfuzz.reporting.model import json_text, ranked
    from convfuzz.reporting.words import counted
    from convfuzz.store import queries
    from convfuzz.store.store import Store
    from convfuzz.targets.target import Mode
    from convfuzz.triage.sighting import Standing
    from convfuzz.verdicts.verdict import Kind
    from convfuzz_schemas import DOMAINS
    from convfuzz_strategies.cases.subjects import subject_names

    wanted = queries.Filter(
        " ".join(words or ()),
        one_of(list(Standing), "status", status) if status else None,
        one_of(list(Kind), "kind", kind) if kind else None,
        target,
        one_of(list(Mode), "mode", mode) if mode else None,
        next(
            (name for name in subject_names(domains=DOMAINS) if op and name.lower() == op.lower()),
            op,
        ),
        opset,
    )
    with Store(settings.folder, create=False, only_reading=True) as store:
        found = ranked(map(fault_report, queries.faults(store, wanted).items))
    if as_json:
        print(json_text({"findings": found}))
        return
    for finding in found:
        terminal.say(terminal.finding_line(finding))
    terminal.say(f"{counted(len(found), 'finding')} in {settings.folder}.", "bold")
