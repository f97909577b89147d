from convfuzz.cli import options


def ops(as_json: options.Json = False) -> None:
    """List the ops that can be fuzzed and converted, with their versions, patterns and blocks."""
    import json
    import warnings

    warnings.filterwarnings("ignore", "No ccache found")

    from convfuzz.cli.catalogue import catalogue, idioms
    from convfuzz.reporting import terminal
    from convfuzz.reporting.words import spans
    from convfuzz_schemas import MICROSOFT, ONNX
    from convfuzz_strategies.blocks.registry import blocks
    from convfuzz_strategies.patterns.registry import PATTERNS

    entries, others = catalogue(), {"patterns": idioms(PATTERNS), "blocks": idioms(blocks())}
    if as_json:
        print(json.dumps({"ops": entries, **others}, indent=2))
        return
    output = terminal.console()
    for domain, (wide, narrow) in {ONNX: (27, 14), MICROSOFT: (46, 17)}.items():
        row = f"{{:{wide}}} {{:{narrow}}} {{:7}} {{:10}} {{}}"
        title = "op" if domain == ONNX else f"op of --domain {domain}"
        output.print(row.format(title, "family", "fuzzed", "converted", "versions"), style="bold")
        for name, entry in entries.items():
            if entry["domain"] == domain:
                marks = ("yes" if entry[key] else "no" for key in ("fuzzed", "converted"))
                versions = " ".join(map(str, entry["versions"]))
                output.print(row.format(name, entry["family"], *marks, versions).rstrip())
        if domain == ONNX:
            output.print()
    for kind, table in others.items():
        output.print(f"\n{kind[:-1]:27} {'opsets':14} meaning", style="bold")
        for name, entry in table.items():
            output.print(f"{name:27} {spans(entry['opsets']):14} {entry['summary']}")
