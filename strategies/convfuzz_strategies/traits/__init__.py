"""Facts about a case that a fault may depend on."""
