"""Everything that can be asked of a job. The console, the admin, the command line and Python all come here.

`table.py` lists what an operator can do to an instance.
"""

from batchadmin.operations.downloading import open_file
from batchadmin.operations.enqueuing import enqueue
from batchadmin.operations.external_calls import settle
from batchadmin.operations.launching import admit_here, hand_over, launch, launch_in_background, restart_in_background
from batchadmin.operations.recovering import monitor, recover
from batchadmin.operations.stopping import abandon, stop
from batchadmin.operations.undoing import preview_undo, undo, undo_in_background

__all__ = [
    "abandon",
    "admit_here",
    "enqueue",
    "hand_over",
    "launch",
    "launch_in_background",
    "monitor",
    "open_file",
    "preview_undo",
    "recover",
    "restart_in_background",
    "settle",
    "stop",
    "undo",
    "undo_in_background",
]
