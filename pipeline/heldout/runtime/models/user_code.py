"""Resolving a user's class or function by dotted name. Code from the project's modules/ is stored as source."""

import hashlib
import sys
from pkgutil import resolve_name
from threading import RLock
from types import ModuleType
from typing import Any

_IMPORT_LOCK = RLock()


def resolve_target(target: str, source: str | None) -> Any:
    if source is None:
        return resolve_name(target)
    module_path, name = target.rsplit(".", 1)
    # The name must be the same in every process, because a stored estimator refers to its class by module name.
    module_name = f"heldout_user_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    with _IMPORT_LOCK:
        if module_name not in sys.modules:
            sys.modules[module_name] = module = ModuleType(module_name)  # dataclasses need it in sys.modules
            try:
                exec(compile(source, module_path.replace(".", "/") + ".py", "exec"), vars(module))
            except BaseException:
                del sys.modules[module_name]
                raise
        return getattr(sys.modules[module_name], name)
