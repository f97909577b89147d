"""The dashboard and its JSON API, which `convfuzz serve` starts."""
