"""Tests in the style of X2Paddle's autoscan suite, run on any target."""

from convfuzz.scan.base import OPConvertAutoScanTest
from convfuzz.scan.configs import randtool

__all__ = ["OPConvertAutoScanTest", "randtool"]
