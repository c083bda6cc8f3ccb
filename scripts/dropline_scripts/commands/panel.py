"""`dropline panel`: serve the web panel."""

import click

from dropline.home import Home
from dropline_scripts.commands.context import say, with_home


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 7377, or any if that is taken.")
@click.option("--open", "opens_browser", is_flag=True, help="Open it in your browser.")
@with_home
def panel(home: Home, port: int | None, opens_browser: bool) -> None:
    """Serve a web page that shows what needs you."""
    show_panel(home, port, opens_browser=opens_browser)


def show_panel(home: Home, port: int | None, *, opens_browser: bool) -> None:
    from dropline.panel.app import serve  # 160 ms, and `--help` imports every command

    def announce(address: str) -> None:
        say(f"The panel for {home.root} is at\n\n  {address}\n")
        say("Whoever has that address can approve work. Ctrl-C stops the panel.")

    serve(home, port, announce, opens_browser=opens_browser)
