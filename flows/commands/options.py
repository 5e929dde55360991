"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from poc_core.errors import InputError

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study's TOML file, or its folder.")]
Out = Annotated[Path | None, Option(help="The output folder. [default: results/NAME beside STUDY]")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a parameter.")
]
Json = Annotated[bool, Option("--json", help="Make standard output JSON alone.")]


def parameters(settings: list[str] | None) -> dict[str, str]:
    if bad := [setting for setting in settings or () if "=" not in setting]:
        raise InputError(f"--set takes KEY=VALUE, not {bad[0]!r}.")
    return dict(setting.split("=", 1) for setting in settings or ())
