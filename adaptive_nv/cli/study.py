"""`adaptive-nv study`."""

from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Option

from adaptive_nv.cli.options import AsJson, T2Star, open_model, quantity
from adaptive_nv.cli.output import print_json, progress, stdout
from adaptive_nv.errors import InputError
from adaptive_nv.files import check_output
from adaptive_nv.units import format_quantity


def study(
    strategy: Annotated[
        list[str] | None,
        Option(help="information, fisher, heuristic, random or sweep; may be repeated. [default: all]"),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(help="A model file, `demo` or `whitebox`; may be repeated. [default: whitebox, true T2*]"),
    ] = None,
    t2_star_s: T2Star = None,
    preset: Annotated[str, Option(help="The simulated spin, as for `rig --sim`.")] = "ideal",
    f_min_hz: Annotated[float, quantity("Hz", "The lowest frequency.", "--f-min")] = 0.0,
    f_max_hz: Annotated[float, quantity("Hz", "The highest.", "--f-max")] = 10e6,
    sensing_time_s: Annotated[float, quantity("s", "The length of a run.", "--sensing-time")] = 10.0,
    runs: Annotated[int, Option(min=1, max=100_000, help="Runs for each strategy and model.")] = 50,
    seed: Annotated[int, Option(min=0, help="Fixes every number.")] = 0,
    workers: Annotated[int | None, Option(min=1, help="Local processes. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    out: Annotated[Path | None, Option(help="Save the plot here, as .png, .pdf or .svg.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare strategies and models on a simulated static field."""
    from adaptive_nv.models.file import DEMO_MODEL
    from adaptive_nv.sim.presets import preset_named
    from adaptive_nv.studies import comparison, plot
    from adaptive_nv.studies.trial import STRATEGIES

    names = model or ["whitebox"]
    if out is not None:
        check_output(out, *map(Path, names))
        if out.suffix.lower() not in plot.FORMATS:
            raise InputError(f"cannot write {out}: a plot's name ends in {' or '.join(plot.FORMATS)}")
    if t2_star_s is None:
        t2_star_s = preset_named(preset).spin.t2_star_s
    models = {
        name: open_model(
            str(DEMO_MODEL) if name == "demo" else name, t2_star_s if name == "whitebox" else None
        )
        for name in names
    }
    strategies = list(dict.fromkeys(strategy or STRATEGIES))
    scenario = comparison.Scenario(preset, (f_min_hz, f_max_hz), sensing_time_s, runs, seed)
    comparison.check(scenario, strategies, models)
    with comparison.workers(workers, scheduler) as executor, progress("Simulating") as advance:
        arms = comparison.compare(scenario, strategies, models, executor, advance)

    crb = scenario.crb_hz_sqrt_s
    table = Table("strategy", "model", "median error", "RMS error", "RMS/CRB", "locked", "coverage", box=None)
    for arm in arms:
        errors = (format_quantity(curve[-1], "Hz", 3) for curve in (arm.median_error_hz, arm.rms_error_hz))
        ratio = f"{arm.rms_error_hz[-1] * sensing_time_s**0.5 / crb:.2f}"
        table.add_row(
            arm.strategy, arm.model, *errors, ratio, f"{arm.locked[-1]:.0%}", f"{arm.coverage[-1]:.0%}"
        )
        if as_json:
            print_json(arm._asdict() | scenario._asdict() | {"crb_hz_sqrt_s": crb})
    if not as_json:
        stdout.print(f"{runs} runs of {format_quantity(sensing_time_s, 's')} on the {preset} spin:")
        stdout.print(table)
    if out is not None:
        plot.plot_comparison(out, scenario, arms)
