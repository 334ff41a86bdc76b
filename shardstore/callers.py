"""Find out whether another library is calling us.

Some trainers use a Loader or a view in a way that repeats or loses rows, and offer no hook that tells us so. The call
stack does. If a library renames a module, the check that names it stops working, and that trainer's test fails.
"""

import sys
from types import FrameType


def calling_frame(module: str, function: str | None = None) -> FrameType | None:
    """Return the nearest frame on this thread's stack that runs in a module whose name ends like this.

    With `function`, the frame must also be of the function that has this qualified name.
    """
    frame: FrameType | None = sys._getframe()  # noqa: SLF001 - It is documented.
    while frame is not None:
        is_in_module = str(frame.f_globals.get("__name__")).endswith(module)
        if is_in_module and function in (None, frame.f_code.co_qualname):
            return frame
        frame = frame.f_back
    return None
