"""HTCondor's event logs and job history. They are one format, so that one tracker sees all that is said of a job."""

from connectors.formats.base import Format
from connectors.formats.htcondor.parser import HtcondorParser, recognises
from connectors.formats.htcondor.tracker import HtcondorTracker

FORMATS: dict[str, Format] = {
    "htcondor": Format("HTCondor's event logs and job history", recognises, HtcondorParser, HtcondorTracker)
}
