"""`adaptive-nv example`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adaptive_nv.cli.options import AsJson
from adaptive_nv.cli.output import print_json, stdout
from adaptive_nv.errors import InputError
from adaptive_nv.files import replacing
from adaptive_nv.hw.config import EXAMPLES

_RACKS = {file.stem: file for file in EXAMPLES.glob("*.toml")}
_NAMES = ", ".join(sorted(_RACKS))


def example(
    rack: Annotated[str, Argument(help=f"One of {_NAMES}.")],
    out: Annotated[Path, Option(help="The file to write; it must not exist.")] = Path("rig.toml"),
    as_json: AsJson = False,
) -> None:
    """Write an example rack's config, for you to edit."""
    if (source := _RACKS.get(rack.removesuffix(".toml"))) is None:
        raise InputError(f"there is no example rack {rack!r}; choose from {_NAMES}")
    if out.exists():
        raise InputError(f"{out} exists already; name another file with --out")
    with replacing(out) as scratch:
        scratch.write_bytes(source.read_bytes())
    if as_json:
        print_json({"out": str(out)})
    else:
        stdout.print(f"Wrote {out}. Try it with: adaptive-nv rig --config {out} --emulate")
