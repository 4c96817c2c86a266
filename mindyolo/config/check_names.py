"""Checks the names in a config that only a registered loss or transform can answer to."""

from collections.abc import Iterator

from mindyolo.config import registry
from mindyolo.config.families import FAMILY_BY_LOSS
from mindyolo.config.schema import Config
from mindyolo.config.transforms import BUILT_IN_STEPS, Registered
from mindyolo.errors import InputError, suggest


def _unknown(what: str, name: str, known: list[str]) -> str:
    return f"{what}: '{name}' is not one of {', '.join(known)}.{suggest(name, known) or ' ' + registry.HOW_TO_LOAD}"


def name_problems(config: Config) -> Iterator[tuple[tuple[str, str], str]]:
    """Each problem, after the key that it is under."""
    name = config.loss.name
    place = ("data", "train_transforms")
    if name not in (known := [*FAMILY_BY_LOSS, *registry.LOSSES]):
        yield ("loss", "name"), _unknown("loss.name", name, known)
    elif name not in FAMILY_BY_LOSS and (
        mismatch := registry.key_mismatch(name, registry.LOSSES[name].__init__, 3, config.loss.options)
    ):
        yield ("loss", "options"), mismatch
    for step in config.data.all_steps():
        if not isinstance(step, Registered):
            continue
        if step.func_name not in registry.TRANSFORMS:
            yield place, _unknown("data.train_transforms", step.func_name, [*BUILT_IN_STEPS, *registry.TRANSFORMS])
        elif mismatch := registry.key_mismatch(
            step.func_name, registry.TRANSFORMS[step.func_name], 4, step.model_extra or {}
        ):
            yield place, mismatch


def load_registered(config: Config) -> None:
    """Run the config's plugins, and refuse a name that is still unknown or that hides one of ours."""
    registry.load_plugins(config.plugins)
    for name in {*registry.LOSSES} & {*FAMILY_BY_LOSS} | {*registry.TRANSFORMS} & {*BUILT_IN_STEPS}:
        raise InputError(f"The registered {name} has the name of a built-in one. Rename yours.")
    for _, problem in name_problems(config):
        raise InputError(problem)
