"""Built-in metrics as they would be if a user had written them."""

import inspect
import sys


def copy_of(kind):
    """The class of that name, from its module's source run under a name outside the package."""
    names = {"__name__": "a_users_module"}
    exec(compile(inspect.getsource(sys.modules[kind.__module__]), "a_users_module.py", "exec"), names)
    return names[kind.__name__]
