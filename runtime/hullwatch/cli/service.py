"""`hullwatch service`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.text import printable

app, service = typer.Typer(), typer.Typer(help="Run a station under systemd.", no_args_is_help=True)
app.add_typer(service, name="service")


@service.command(context_settings={"ignore_unknown_options": True})
def install(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INBOX|rtsp://...] [OPTIONS OF WATCH]", help="As for `hullwatch watch`."),
    ] = None,
    root: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the files below this folder, and start nothing.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="An existing account to run as. [default: hullwatch, made anew]")
    ] = None,
) -> None:
    """Install and start a station that runs from this Python environment, on its GPU if it has one.

    The options of `hullwatch watch` go into /etc/hullwatch/station.toml, over those that are there. The unit is given
    the folders and addresses that they name, and no others. Run it again after a change to that file.

    Example: sudo .venv/bin/hullwatch service install --name quay-7 --udp 192.168.1.255:10110
    """
    from hullwatch.cli.watch import config_from, given_options
    from hullwatch.station import install as systemd
    from hullwatch.station.config import read_toml

    file, given = systemd.under(root, systemd.CONFIG), given_options(arguments or [])
    stored = {key.replace("_", "-"): value for key, value in read_toml(file).items()} if file.exists() else {}
    options = systemd.DEFAULTS | stored | given
    config = config_from(options, systemd.CONFIG)
    commands = systemd.install(
        config, None if options == stored else options, root, user or systemd.installed_user(root)
    )
    if root is None:
        source = config.live.stream if config.live else config.inbox
        print(printable(f"The station watches {source}. Follow it with: journalctl -u hullwatch -o cat -f"))
    else:
        print(printable(f"# The files are below {root}. Once they are in place, run as root:"))
        print(printable("\n".join(map(shlex.join, commands))))
