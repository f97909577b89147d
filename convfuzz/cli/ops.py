from convfuzz.cli import options


def ops(as_json: options.Json = False) -> None:
    """List the ops that can be fuzzed and converted, with their versions, patterns and blocks."""
    import json

    from convfuzz.campaign.catalogue import catalogue, idioms
    from convfuzz.reporting import terminal
    from convfuzz.reporting.words import spans
    from convfuzz_strategies.blocks.registry import blocks
    from convfuzz_strategies.patterns.registry import PATTERNS

    entries, others = catalogue(), {"patterns": idioms(PATTERNS), "blocks": idioms(blocks())}
    if as_json:
        print(json.dumps({"ops": entries, **others}, indent=2))
        return
    output = terminal.console()
    output.print(f"{'op':27} {'family':14} {'fuzzed':7} {'converted':10} versions", style="bold")
    for name, entry in entries.items():
        fuzzed, converted = ("yes" if entry[key] else "no" for key in ("fuzzed", "converted"))
        versions = " ".join(map(str, entry["versions"]))
        output.print(
            f"{name:27} {entry['family']:14} {fuzzed:7} {converted:10} {versions}".rstrip()
        )
    for kind, table in others.items():
        output.print(f"\n{kind[:-1]:27} {'opsets':14} meaning", style="bold")
        for name, entry in table.items():
            output.print(f"{name:27} {spans(entry['opsets']):14} {entry['summary']}")
