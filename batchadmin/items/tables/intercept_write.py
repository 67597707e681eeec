"""Steps in between a model's `save()` and its write.

`save()` and the pre_save receivers may change any value, even the key, so only there can a record be compared with
its stored row. Django has no public hook at that point, so this replaces a private method on the one instance.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import models

Write = Callable[[], Any]


@contextmanager
def around_write(
    instance: models.Model, wrapper: Callable[[Write], Any], *, force_insert: bool = False
) -> Iterator[None]:
    """Hands `wrapper` the instance's next write.

    `force_insert` holds for that write alone. As an argument of `save()`, it would break one that saves twice.
    """
    save_table = instance._save_table  # type: ignore[attr-defined]

    def intercept(*arguments: Any, **keywords: Any) -> Any:
        del vars(instance)["_save_table"]
        call = inspect.signature(save_table).bind(*arguments, **keywords)
        if force_insert:
            call.arguments["force_insert"] = True
        return wrapper(lambda: save_table(*call.args, **call.kwargs))

    vars(instance)["_save_table"] = intercept
    try:
        yield
    finally:
        vars(instance).pop("_save_table", None)
