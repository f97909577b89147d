"""Lowerings by op family. The registry imports every module here."""
