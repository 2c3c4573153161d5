"""`adaptive-nv train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from adaptive_nv.cli.columns import ColumnMap
from adaptive_nv.cli.options import AsJson
from adaptive_nv.cli.output import print_json, progress, stdout
from adaptive_nv.errors import InputError
from adaptive_nv.files import check_output


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


def train(
    table: Annotated[Path, typer.Argument(help="Counts with frequency_hz, as `collect` writes them.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    preset: Annotated[Preset, typer.Option(help="Our graybox, or the paper's network.")] = Preset.DEFAULT,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of Adam for the network.")] = None,
    start: Annotated[Path | None, typer.Option("--from", help="Adapt this model to the table.")] = None,
    column: ColumnMap = None,
    as_json: AsJson = False,
) -> None:
    """Fit a graybox to a table of counts."""
    from adaptive_nv.models.file import load_model, save_model
    from adaptive_nv.tables.counts import read_counts
    from adaptive_nv.training import train as training

    if start and preset is Preset.PAPER:
        raise InputError("--from goes with the default preset, which can start from a model of any kind")
    check_output(out, table)
    counts, old = read_counts(table, column, labelled=True), load_model(start) if start else None
    with progress("Training") as advance:
        if preset is Preset.PAPER:
            result = training.train_paper(counts, steps=steps, progress=advance)
        else:
            result = training.train(counts, steps=steps, start=old, progress=advance)
    save_model(result.model, out)
    if as_json:
        print_json({"out": str(out), "held_out_rms": result.held_out_rms})
    else:
        stdout.print(f"Wrote {out}. {result.held_out_rms}")
