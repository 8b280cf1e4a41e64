"""Detectors score text: the `Detector` protocol, the two-stage `Cascade`, and its two methods, LDT and CoCoTen."""
