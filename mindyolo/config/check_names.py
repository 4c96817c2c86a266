"""Checks the names of a config's loss and transforms, which may be built in or registered by a plugin."""

from collections.abc import Mapping

from mindyolo.config import registry, vocabulary
from mindyolo.config.families import FAMILY_BY_LOSS
from mindyolo.config.hints import name_hint
from mindyolo.config.schema import Config
from mindyolo.config.transforms import BUILT_IN_STEPS, Registered
from mindyolo.errors import InputError

Problem = tuple[tuple[str, str], str]
"""The section and key that are wrong, and the message."""
_LOSS_ARGUMENTS = 3  # self, nc, strides
_TRANSFORM_ARGUMENTS = 4  # image, boxes, classes, rng


def _unknown_name(key: str, name: str, known: list[str], foreign: Mapping[str, str]) -> str:
    if name in foreign:
        return f"{key}: there is no '{name}'. {foreign[name]}"
    hint = name_hint(name, known, foreign) or f" {registry.HOW_TO_LOAD}"
    return f"{key}: '{name}' is not one of {', '.join(known)}.{hint}"


def _loss_problems(config: Config) -> list[Problem]:
    name = config.loss.name
    if name in FAMILY_BY_LOSS:
        return []
    if name not in registry.LOSSES:
        message = _unknown_name("loss.name", name, [*FAMILY_BY_LOSS, *registry.LOSSES], vocabulary.LOSSES)
        return [(("loss", "name"), message)]
    mismatch = registry.key_mismatch(name, registry.LOSSES[name].__init__, _LOSS_ARGUMENTS, config.loss.options)
    return [(("loss", "options"), mismatch)] if mismatch else []


def _transform_problem(step: Registered) -> str:
    name = step.func_name
    if name not in registry.TRANSFORMS:
        return _unknown_name("data.train_transforms", name, [*BUILT_IN_STEPS, *registry.TRANSFORMS], vocabulary.STEPS)
    return registry.key_mismatch(name, registry.TRANSFORMS[name], _TRANSFORM_ARGUMENTS, step.model_extra or {})


def name_problems(config: Config) -> list[Problem]:
    """Names that are unknown, and arguments that a registered loss or transform does not take."""
    problems = _loss_problems(config)
    registered_steps = [step for step in config.data.all_steps() if isinstance(step, Registered)]
    for step in registered_steps:
        if message := _transform_problem(step):
            problems.append((("data", "train_transforms"), message))
    return problems


def load_registered(config: Config) -> None:
    """Run the config's plugins. Refuse a name that is still unknown, or that hides a built-in one."""
    registry.load_plugins(config.plugins)
    clashes = [name for name in registry.LOSSES if name in FAMILY_BY_LOSS]
    clashes += [name for name in registry.TRANSFORMS if name in BUILT_IN_STEPS]
    if clashes:
        raise InputError(f"The registered {clashes[0]} has the name of a built-in one. Rename yours.")
    problems = name_problems(config)
    if problems:
        _, message = problems[0]
        raise InputError(message)
