"""Where the fields of an `sacct -P` row are. Slurm escapes nothing, so text may hold pipes and newlines."""

from __future__ import annotations

import re
from collections.abc import Sequence

from connectors.formats.base import FormatError
from connectors.formats.slurm import values as slurm

DELIMITERS = ("\x1f", "|")
_REQUIRED = ("JobID", "Submit", "Start", "End", "State")
_MOST_STRAY_DELIMITERS = 100

_TIME = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d\S*|\d{9,11}")
_SHAPES = {
    name: shape
    for shape, names in {
        slurm.JOB_ID: "jobid jobidraw",
        _TIME: "submit eligible start end",
        slurm.DURATION: "elapsed timelimit suspended totalcpu usercpu systemcpu cputime",
        slurm.SIZE: "reqmem maxrss averss reqcpus ncpus alloccpus ntasks elapsedraw timelimitraw priority uid gid",
        re.compile(r"\d+K?(-\d+K?)?"): "nnodes reqnodes allocnodes",
        re.compile(r"\d+:\d+"): "exitcode derivedexitcode",
        re.compile(r"[\w/:.-]+=\S*"): "reqtres alloctres",
        re.compile(rf"({'|'.join(slurm.STATES)})\+?( by \d+)?", re.I): "state",
    }.items()
    for name in names.split()
}
_NEVER_EMPTY = {"jobid", "jobidraw", "state"}

# The columns that hold free text, each with how unlikely it is to be the one that holds a stray delimiter.
_FREE_TEXT = {"submitline": 1, "jobname": 2, "constraints": 3, "comment": 3} | dict.fromkeys(
    ("admincomment", "systemcomment", "extra", "workdir", "stdin", "stdout", "stderr", "container", "licenses"), 4
)
_SUBMIT_COMMAND = re.compile(r"\S*\b(sbatch|srun|salloc)\b|$")
_NAME_OPTION = re.compile(r" (?:-J ?|--job-name[= ])(\S+)")
_STRONG_HINT = 1000
_COLUMNS = {*_SHAPES, *_FREE_TEXT, "user", "account", "partition"}


def delimiter_of(text: str) -> str | None:
    return next((delimiter for delimiter in DELIMITERS if delimiter in text), None)


def is_header(text: str) -> bool:
    delimiter = delimiter_of(text)
    if delimiter is None or text[0].isdigit():
        return False
    names = [name.strip().lower() for name in text.split(delimiter)]
    return len(_COLUMNS.intersection(names)) >= 2 and not any(name[:1].isdigit() for name in names)


class Layout:
    """The columns of a file. The closing delimiter of `sacct -p` makes a last column with no name."""

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self.names = [name.partition("%")[0].strip().lower() for name in names]
        self.delimiter = delimiter
        present = {*self.names, "jobid"} if "jobidraw" in self.names else set(self.names)
        if missing := [name for name in _REQUIRED if name.lower() not in present]:
            raise FormatError(
                f"no column for {', '.join(missing)}. Run sacct with --format={','.join(_REQUIRED)} and any others."
            )
        self.ends_in_text = self.names[-1] in _FREE_TEXT
        self._first_shaped = next(index for index, name in enumerate(self.names) if name in _SHAPES)

    def is_whole(self, text: str) -> bool:
        return text.count(self.delimiter) >= len(self.names) - 1

    def begins_row(self, text: str) -> bool:
        """Whether a line is the start of a row, and not more of the text in the row before."""
        if self.is_whole(text):
            return True
        index = self._first_shaped
        parts = text.split(self.delimiter, index + 1)
        return len(parts) > index + 1 and bool(_SHAPES[self.names[index]].fullmatch(parts[index]))

    def split(self, text: str) -> dict[str, str]:
        """A row's values by column name, or `ValueError`."""
        parts = text.split(self.delimiter)
        stray = len(parts) - len(self.names)
        values: Sequence[str] | None = None if stray else parts
        if 0 < stray <= _MOST_STRAY_DELIMITERS:
            values = self._align(parts, stray, named[1] if (named := _NAME_OPTION.search(text)) else None)
        if values is None:
            raise ValueError(f"expected {len(self.names)} fields, found {len(parts)}")
        return dict(zip(self.names, map(str.strip, values), strict=True))

    def _align(self, parts: list[str], stray: int, job_name: str | None) -> Sequence[str] | None:
        """Share stray delimiters among the text columns, in the likeliest way that leaves the others well formed."""
        # For each number of strays used by the columns so far: the lowest cost, and the values that give it.
        best: dict[int, tuple[int, tuple[str, ...]]] = {0: (0, ())}
        for index, name in enumerate(self.names):
            extended: dict[int, tuple[int, tuple[str, ...]]] = {}
            for used, (cost, values) in best.items():
                for taken in range(stray - used + 1 if name in _FREE_TEXT else 1):
                    value = self.delimiter.join(parts[index + used : index + used + taken + 1])
                    if not _fits(name, value):
                        continue
                    total = cost + taken * _FREE_TEXT.get(name, 0) - _STRONG_HINT * _confirmed(name, value, job_name)
                    if used + taken not in extended or total < extended[used + taken][0]:
                        extended[used + taken] = (total, (*values, value))
            best = extended
        return best[stray][1] if stray in best else None


def _fits(name: str, value: str) -> bool:
    if name not in _SHAPES:
        return bool(name) or not value
    return bool(_SHAPES[name].fullmatch(value)) or (name not in _NEVER_EMPTY and value.lower() in slurm.UNKNOWN)


def _confirmed(name: str, value: str, job_name: str | None) -> bool:
    """Whether the submit line bears a value out. Nothing else can part two text columns that are neighbours."""
    if name == "submitline":
        return bool(_SUBMIT_COMMAND.match(value))
    return name == "jobname" and value == job_name
