"""The job of docs/how-to/scheduled-feed.md, as that page has it."""

import re
from pathlib import Path

page = Path(__file__).parents[2] / "docs/how-to/scheduled-feed.md"
exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1])
