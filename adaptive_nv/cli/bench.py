"""`adaptive-nv bench`."""

from itertools import count
from typing import Annotated, Any

from rich.table import Column, Table
from typer import Option

from adaptive_nv.cli.options import AsJson
from adaptive_nv.cli.output import print_json, progress, stdout
from adaptive_nv.units import format_quantity


def bench(
    steps: Annotated[int, Option(min=10, max=100_000, help="Steps a run, from the flat prior.")] = 800,
    runs: Annotated[int, Option(min=1, max=1000, help="Runs of each measurement.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Measure this computer's latency and duty cycle, beside other adaptive loops. Run it when idle."""
    from adaptive_nv.models.file import DEMO_MODEL, load_model
    from adaptive_nv.studies import latency, loopback

    model, parts = load_model(DEMO_MODEL), count(1)
    result: dict[str, Any] = {"steps": steps, "runs": runs}
    with progress("Timing") as advance:

        def tick() -> None:
            advance(next(parts), runs + 4)

        # Peak memory only grows, so what reports it goes first, the smaller before the larger.
        result["daemon"] = loopback.duty_cycle(steps * runs)
        tick()
        result["wide_range"] = latency.wide_range(steps, runs)
        tick()
        result["round_trip_s"] = loopback.round_trip(steps * runs)
        tick()
        result["loops"] = latency.race(model, steps, runs, tick)
        budgets_s = (100e-6, result["loops"][0]["choice_s"]["p99"] / 2)
        result["budgets"] = list(latency.budgets(model, budgets_s, steps, runs))
    if as_json:
        print_json(result)
    else:
        stdout.print(_times(result))
        stdout.print("", *_findings(result), sep="\n")


def _times(result: dict[str, Any]) -> Table:
    numbers = (Column(name, justify="right") for name in ("median", "p99", "max", "CPU, mean"))
    table = Table("µs", "", *numbers, box=None, header_style="dim")

    def add(name: str, stage: str, *times_s: float) -> None:
        table.add_row(name, stage, *(f"{1e6 * time_s:.1f}" for time_s in times_s))

    for loop in result["loops"]:
        add(loop["loop"], "update", *loop["update_s"].values())
        add("", "choice", *loop["choice_s"].values())
        add("", "whole step", *loop["step_s"].values(), loop["cpu_s"])
    add("loopback TCP", "round trip", *result["round_trip_s"].values())
    return table


def _findings(result: dict[str, Any]) -> list[str]:
    daemon, wide, lines = result["daemon"], result["wide_range"], []
    for loop in result["loops"][1:]:
        median, p99, cpu = (_figure(ratio, "×") for ratio in loop["times_ours"].values())
        lines.append(f"Faster than {loop['loop']}: median {median}, p99 {p99}, CPU time {cpu}")
    for budget in result["budgets"]:
        lines.append(
            f"Budget of {_figure(budget['budget_s'], 's')}: {budget['missed']:.2%} of decisions missed it, "
            f"{budget['runs_locked']:.0%} of runs locked"
        )
    return [
        *lines,
        f"Duty cycle with {_figure(daemon['batch_s'], 's')} batches: {daemon['duty_cycle']:.2%}",
        f"Locked step over 10 MHz: {_figure(wide['locked_step_10mhz_s'], 's')}; "
        f"over 100 MHz: {_figure(wide['locked_step_100mhz_s'], 's')}",
        f"Peak memory of the daemon: {_figure(daemon['peak_memory_bytes'], 'B')}; "
        f"over 100 MHz: {_figure(wide['peak_memory_bytes'], 'B')}",
    ]


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return "not measured"
    return f"{value:.1f}×" if unit == "×" else format_quantity(value, unit, 3)
