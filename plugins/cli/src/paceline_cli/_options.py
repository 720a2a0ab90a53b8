"""Options that mean the same on every subcommand."""

from pathlib import Path

import click

_USUAL_CONFIG = Path("paceline.toml")

config_option = click.option(
    "--config",
    "-c",
    type=click.Path(dir_okay=False, path_type=Path),
    default=lambda: _USUAL_CONFIG if _USUAL_CONFIG.is_file() else None,
    help=f"The configuration. Left out, it is ./{_USUAL_CONFIG} if that exists.",
)
"""Passes `config`: a path, or None."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
"""Passes `as_json`."""
