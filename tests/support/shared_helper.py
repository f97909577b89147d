"""A converter in which two ops share a faulty helper, and a third has a fault of its own."""

from convfuzz_strategies.usage.plain import plain_model
from targets import honest


def whole_part(op):
    raise {"Ceil": KeyError, "Floor": IndexError}[op]


def nearest():
    raise KeyError


def prepare(model):
    op = plain_model(model).graph.node[-1].op_type
    if op in ("Ceil", "Floor"):
        whole_part(op)
    if op == "Round":
        nearest()
    return honest(model)
