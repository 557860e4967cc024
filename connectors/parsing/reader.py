"""Detection of a file's format, and the loop that feeds its lines to that format's parser."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from connectors.errors import InputError
from connectors.formats import FORMATS
from connectors.io.lines import MAX_LINE, JsonFragment, unreadable
from connectors.io.text import decode_lines, decode_text
from connectors.parsing.families import FamilyPatterns
from connectors.parsing.format import FormatError, Parser, Record, Reject
from connectors.parsing.options import ReadOptions
from connectors.parsing.times import YEARS, find_zone

_MAX_PREAMBLE = 100
_CHOICES = ", ".join(f"{name} ({entry.description})" for name, entry in FORMATS.items())
_UNKNOWN = f"not in a known format. The formats are {_CHOICES}. For sacct output with no header, give --fields."


def check_options(options: ReadOptions) -> None:
    """Raise `InputError` for an option that no file could make sense of."""
    if not 0 < len(options.cluster) <= 255 or not options.cluster.isprintable():
        raise InputError(f"{options.cluster!r} cannot name a cluster. Give --cluster 1 to 255 printable characters.")
    if options.format is not None and options.format not in FORMATS:
        raise InputError(f"unknown format {options.format!r}. The formats are {_CHOICES}.")
    if options.year is not None and options.year not in YEARS:
        raise InputError(f"{options.year} is not a usable year. Give --year one from {YEARS[0]} to {YEARS[-1]}.")
    if options.fields is not None and not options.fields.isprintable():
        raise InputError(f"{options.fields!r} is not a list of columns. Give --fields names separated by commas.")
    find_zone(options.timezone)
    FamilyPatterns(options.family_patterns)


class Reader:
    """Detects a file's format, and drives its parser.

    While `strict`, an error that makes the rest of the file unreadable is an `InputError`. A followed file may yet
    recover, so there it is reported like any unreadable record.
    """

    def __init__(self, path: Path, options: ReadOptions, reject: Reject, saved: Any = None) -> None:
        self.strict = True
        self.lines = 0
        """How many lines `read` has taken."""
        self.has_records = False
        self.format: str | None = saved["format"] if saved else options.format
        self.path, self._options, self._reject = path, options, reject
        self._preamble: list[tuple[str, int]] = []
        self._parser: Parser | None = None
        if self.format:
            self._parser = FORMATS[self.format].parser(options, reject, saved["parser"] if saved else None)

    def read(self, lines: Iterable[bytes]) -> Iterator[Sequence[Record]]:
        """Feed a file from its first line, and yield the records as they are completed."""
        self.lines = 0
        for raw, text in decode_lines(lines):
            if records := self._feed(raw, text, self.lines + 1):
                yield records
            self.lines += type(raw) is not JsonFragment

    def records(self, lines: Iterable[bytes], *, final: bool) -> Iterator[Record]:
        """All of a file's records, those that `flush` gives included."""
        yield from chain.from_iterable(self.read(lines))
        yield from self.flush(final=final)

    def feed(self, raw: bytes, line: int) -> Sequence[Record]:
        """Take one line of a followed file."""
        return self._feed(raw, decode_text(raw), line)

    def flush(self, *, final: bool) -> Sequence[Record]:
        if self._preamble:
            self._reject_preamble()
        try:
            records = self._parser.flush(final=final) if self._parser else ()
        except FormatError as error:
            self._fail(error.line or 1, str(error))
            return ()
        self.has_records |= bool(records)
        return records

    def snapshot(self) -> dict[str, Any] | None:
        return {"format": self.format, "parser": self._parser.snapshot()} if self._parser else None

    def _feed(self, raw: bytes, text: str, line: int) -> Sequence[Record]:
        if len(raw) > MAX_LINE and type(raw) is not JsonFragment:
            if self._parser:
                self._reject(line, "the line is over 1 MiB long")
            else:
                self._fail(line, _UNKNOWN)
            return ()
        if line == 1 and (reason := unreadable(raw)):
            self._fail(line, reason)
            return ()
        text = text.rstrip("\r\n\x1a").lstrip("\ufeff\0")
        return self._parse(self._parser, text, line) if self._parser else self._detect(text, line)

    def _parse(self, parser: Parser, text: str, line: int) -> Sequence[Record]:
        try:
            records = parser.feed(text, line)
        except FormatError as error:
            self._fail(error.line or line, str(error))
            return ()
        self.has_records |= bool(records)
        return records

    def _detect(self, text: str, line: int) -> Sequence[Record]:
        if not text.strip():
            return ()
        self._preamble.append((text, line))
        self.format = next((name for name, entry in FORMATS.items() if entry.recognises(text, self._options)), None)
        if self.format is None:
            if len(self._preamble) > _MAX_PREAMBLE:
                self._reject_preamble()
            return ()
        parser = self._parser = FORMATS[self.format].parser(self._options, self._reject, None)
        lines, self._preamble = self._preamble, []
        return [record for text, line in lines for record in self._parse(parser, text, line)]

    def _reject_preamble(self) -> None:
        lines, self._preamble = self._preamble, []
        for _, line in lines:
            self._fail(line, _UNKNOWN)

    def _fail(self, line: int, reason: str) -> None:
        if self.strict:
            raise InputError(f"{self.path}:{line}: {reason}")
        self._reject(line, reason)
