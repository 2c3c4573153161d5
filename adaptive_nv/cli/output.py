"""What commands print: results on standard output, progress on standard error."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from rich.console import Console
from rich.progress import Progress

from adaptive_nv.records import Estimate
from adaptive_nv.units import format_quantity

# Text from a rig or a file must not be read as markup.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class Advance(Protocol):
    def __call__(self, done: float, total: float, /) -> None: ...


def print_json(fields: Mapping[str, Any]) -> None:
    print(json.dumps(fields, allow_nan=False), flush=True)


def describe(estimate: Estimate) -> str:
    """An estimate on one line."""
    frequency, std = (
        format_quantity(estimate.frequency_hz, "Hz", 7),
        format_quantity(estimate.std_hz, "Hz", 3),
    )
    return f"{frequency} ± {std}  {estimate.status}: {estimate.reason}"


@contextmanager
def progress(description: str) -> Iterator[Advance]:
    """A bar with the time left; call what it yields with (done, total)."""
    with Progress(console=stderr, redirect_stdout=False, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
