"""Any export of jobs, as CSV or JSON. These formats are tried last, since they would take much that is not theirs."""

from connectors.formats.base import Format
from connectors.formats.tables import exports

FORMATS: dict[str, Format] = {"jsonl": exports.JSON_LINES, "csv": exports.CSV}
