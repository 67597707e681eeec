"""The standalone site."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the templates, styles and starter site inside the package. A clone has them beside it.
CHECKOUT = None if (PACKAGE / "templates").is_dir() else PACKAGE.parent
