"""The `batchadmin` command."""

import shutil
from argparse import ArgumentParser
from pathlib import Path

from batchadmin.site import CHECKOUT, PACKAGE

_LEFT_OUT = ("__pycache__", "demo*.py", "management", "samples.py")  # the demo fills tables with made-up rows


def main() -> None:
    parser = ArgumentParser(prog="batchadmin", description="Everything else is done with the site's manage.py.")
    init = parser.add_subparsers(required=True, dest="command").add_parser("init", help="Make a new site.")
    init.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder
    starter = CHECKOUT or PACKAGE / "site" / "starter"
    for name in ("manage.py", "jobs"):
        if (folder / name).exists():
            parser.error(f"{folder / name} exists already; give another folder")
    try:
        shutil.copytree(starter / "jobs", folder / "jobs", ignore=shutil.ignore_patterns(*_LEFT_OUT))
        shutil.copy(starter / "manage.py", folder)
        with (folder / ".gitignore").open("a") as ignored:
            ignored.write("\nvar/\n__pycache__/\n")  # var/ has the secret key and the inputs
    except OSError as error:
        parser.error(f"{folder} cannot be written: {error.strerror or error}")
    print(f"Made a site in {folder}. There, run `python manage.py migrate`, `createsuperuser` and `serve`.")
