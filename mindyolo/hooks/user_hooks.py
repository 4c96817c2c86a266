"""Makes the hooks that a config's `hooks` list names."""

from mindyolo.config.registry import import_file_or_module, key_mismatch
from mindyolo.config.sections import HookConfig
from mindyolo.engine.hook import Hook
from mindyolo.errors import InputError, suggest


def load_hook(entry: HookConfig) -> Hook:
    where, _, class_name = entry.name.rpartition(":")
    try:
        module = import_file_or_module(where)
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(
            f"The hook {entry.name} cannot be imported: {error}. Check its path and its imports."
        ) from None
    hooks = {name: kind for name, kind in vars(module).items() if isinstance(kind, type) and issubclass(kind, Hook)}
    if class_name not in hooks:
        raise InputError(f"{where} has no subclass of mindyolo.Hook named {class_name}.{suggest(class_name, hooks)}")
    arguments = entry.model_extra or {}
    if mismatch := key_mismatch(f"The hook {entry.name}", hooks[class_name], 0, arguments):
        raise InputError(mismatch)
    hook: Hook = hooks[class_name](**arguments)
    if entry.priority is not None:
        hook.priority = entry.priority
    return hook
