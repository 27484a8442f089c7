"""The findings of an eval as a file: JSON that can be loaded again, or a page."""

import os

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.evals.comparison import masked_like
from toolbound.evals.findings import Findings
from toolbound.evals.page import page
from toolbound.files import read_data, write_file

MAX_REPORT_BYTES = 2_000_000_000


class Report(Findings, frozen=True):
    def save(self, path: str | os.PathLike[str], baseline: "Report | None" = None) -> None:
        """Write one self-contained page if the name ends in .html, or else JSON."""
        shown = masked_like(baseline, self) if baseline else self
        if _is_page(path):
            write_file(path, page(shown, baseline).encode())
        else:
            write_file(path, msgspec.json.format(msgspec.json.encode(shown.as_dict())) + b"\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        refusal = f"{os.fspath(path)} is not the JSON report of an eval"
        if _is_page(path):
            raise ConfigurationError(f"{refusal}; save one with a name that ends in .json")
        try:
            report = msgspec.convert(read_data(path, max_bytes=MAX_REPORT_BYTES), cls)
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"{refusal}: {error}") from None
        if not report.cases or not all(case.trials for case in report.cases):
            raise ConfigurationError(f"{refusal}: it lacks trials")
        return report


def _is_page(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".html", ".htm"))
