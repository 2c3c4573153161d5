"""A live view of a daemon in the terminal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from adaptive_nv.daemon.core import Daemon
from adaptive_nv.models.base import Floats
from adaptive_nv.units import format_quantity

TONES = {"locked": "green", "ambiguous": "yellow", "misfit": "red"}
_FRAME_S = 0.1
_WIDEST, _ROWS = 78, 6
_BLOCKS = np.array(list(" ▁▂▃▄▅▆▇█"))


@asynccontextmanager
async def live_view(daemon: Daemon, console: Console, true_hz: float) -> AsyncIterator[None]:
    """A daemon's companion. The frames are made on its loop, and drawn by a thread."""

    async def follow(live: Live) -> None:
        while True:
            live.update(_frame(daemon, max(min(console.width, _WIDEST), 20), true_hz))
            await asyncio.sleep(_FRAME_S)

    with Live(console=console, transient=True, refresh_per_second=1 / _FRAME_S) as live:
        task = asyncio.create_task(follow(live))
        try:
            yield
        finally:
            task.cancel()


def _frame(daemon: Daemon, width: int, true_hz: float) -> RenderableType:
    estimate, totals = daemon.controller.estimate, daemon.recorder.totals
    tone = TONES[estimate.status]
    value, std = format_quantity(estimate.frequency_hz, "Hz", 7), format_quantity(estimate.std_hz, "Hz", 3)
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_row("estimate", Text(f"{value} ± {std}", "bold"))
    facts.add_row("status", Text.assemble((estimate.status, tone), f": {estimate.reason}", no_wrap=True))
    if daemon.recent:
        setting, photons = daemon.recent[-1].counts[:2]
        played = f"τ = {setting.tau_s * 1e6:5.3f} µs, φ = {np.degrees(setting.phi_rad) % 360:3.0f}°"
        facts.add_row(f"batch {totals.batches}", f"{played}, {setting.repetitions} shots, {photons} photons")
    facts.add_row(
        f"{totals.sensing_time_s:.1f} s", ProgressBar(daemon.config.sensing_time_s, totals.sensing_time_s)
    )
    picture = _posterior(*daemon.controller.posterior(8 * (width - 4)), tone, true_hz)
    return Panel(
        Group(picture, "", facts), title="posterior of the frequency", width=width, border_style="dim"
    )


def _posterior(frequency_hz: Floats, density: Floats, tone: str, true_hz: float) -> Text:
    """A character column for each eight points, showing the highest, so that no narrow peak is missed."""
    heights = density.reshape(-1, 8).max(axis=1)
    eighths = np.round(8 * _ROWS * heights / (heights.max() or 1)).astype(int)
    rows = ["".join(_BLOCKS[np.clip(eighths - 8 * row, 0, 8)]) for row in reversed(range(_ROWS))]
    left, right = (format_quantity(edge_hz, "Hz", 5) for edge_hz in frequency_hz[[0, -1]])
    column = int(np.searchsorted(frequency_hz, true_hz)) // 8
    in_view = frequency_hz[0] <= true_hz <= frequency_hz[-1]
    marker = "truth ▲".rjust(column + 1) if column > 6 else " " * column + "▲ truth"
    return Text.assemble(
        ("\n".join(rows), tone),
        (f"\n{left}{right.rjust(len(heights) - len(left))}", "dim"),
        f"\n{marker if in_view else ''}",
    )
