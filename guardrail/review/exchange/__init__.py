"""Export cases for a spreadsheet, a program or Label Studio, and import the labels."""

from guardrail.review.exchange.exporting import Exported, Format, export_cases
from guardrail.review.exchange.importing import BadRowsError, Imported, import_labels

__all__ = ["BadRowsError", "Exported", "Format", "Imported", "export_cases", "import_labels"]
