"""Checks the names in a config that only a registered loss or transform can answer to."""

from collections.abc import Iterator

from mindyolo.config import plugins
from mindyolo.config.losses import KEYS
from mindyolo.config.schema import Config
from mindyolo.config.transforms import BUILT_IN_STEPS, Registered
from mindyolo.errors import InputError, suggest


def _unknown(what: str, name: str, known: list[str]) -> str:
    return f"{what}: '{name}' is not one of {', '.join(known)}.{suggest(name, known) or ' ' + plugins.HOW_TO_LOAD}"


def name_problems(config: Config) -> Iterator[tuple[tuple[str, str], str]]:
    """Each problem, after the key that it is under."""
    name, place = config.loss.name, ("data", "train_transforms")
    if name not in (known := [*KEYS, *plugins.LOSSES]):
        yield ("loss", "name"), _unknown("loss.name", name, known)
    elif name not in KEYS and (
        misfit := plugins.key_misfit(name, plugins.LOSSES[name].__init__, 3, config.loss.options)
    ):
        yield ("loss", "options"), misfit
    for step in config.data.all_steps():
        if not isinstance(step, Registered):
            continue
        if step.func_name not in plugins.TRANSFORMS:
            yield place, _unknown("data.train_transforms", step.func_name, [*BUILT_IN_STEPS, *plugins.TRANSFORMS])
        elif misfit := plugins.key_misfit(
            step.func_name, plugins.TRANSFORMS[step.func_name], 4, step.model_extra or {}
        ):
            yield place, misfit


def load_registered(config: Config) -> None:
    """Run the config's plugins, and refuse a name that is still unknown or that hides one of ours."""
    plugins.load_plugins(config.plugins)
    for name in {*plugins.LOSSES} & {*KEYS} | {*plugins.TRANSFORMS} & {*BUILT_IN_STEPS}:
        raise InputError(f"The registered {name} has the name of a built-in one. Rename yours.")
    for _, problem in name_problems(config):
        raise InputError(problem)
