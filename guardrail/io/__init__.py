"""Read users' files: tables, JSON, documents and folders."""

from guardrail.io.examples import Example, read_examples
from guardrail.io.labels import parse_label
from guardrail.io.records import Record, read_records

__all__ = ["Example", "Record", "parse_label", "read_examples", "read_records"]
