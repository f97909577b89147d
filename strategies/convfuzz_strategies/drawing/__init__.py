"""How a case is drawn: choices, the node builder, operands, tensors and values."""
