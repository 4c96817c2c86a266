"""Finds what a user meant by an unknown key or value: first by its meaning in other tools, then as a typing error."""

import re
from collections.abc import Collection, Mapping

from mindyolo.config import vocabulary
from mindyolo.config.roles import SECTIONS, all_keys
from mindyolo.config.vocabulary import Meaning
from mindyolo.errors import nearest

_TYPO = 0.8  # below this similarity, names that only look alike begin to match


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def _plain(word: str) -> str:
    return word.replace("_", "").replace("-", "").lower()


def mistyped(word: str, choices: Collection[str]) -> str | None:
    """The choice of which `word` is a typing error. Case, - and _ do not count."""
    by_plain = {_plain(choice): choice for choice in choices if choice != word}
    plain = _plain(word)
    reordered = (choice for choice in by_plain if sorted(choice) == sorted(plain))
    if plain in by_plain:
        return by_plain[plain]
    match = nearest(plain, by_plain, _TYPO) or next(reordered, None)
    return by_plain[match] if match else None


def _keys_by_last_part(known: Collection[str], section: str) -> dict[str, str]:
    """Such as `optimizer.lr_init` for `lr_init`. A key of `section` wins, then a top-level key."""
    ignored = {key.name for key in all_keys().values() if "." in key.name and key.field.exclude}
    keys = sorted(set(known) - ignored, key=lambda key: (key.rpartition(".")[0] != section, "." in key, key))
    return {_last_part(key): key for key in reversed(keys)}


def foreign_meaning(name: str, known: Collection[str]) -> Meaning | None:
    """What `name` means in other tools. `known` are the keys of the command."""
    table = vocabulary.KEYS_IN_TRAINING if "epochs" in known else vocabulary.KEYS
    return table.get(_last_part(name).lower())


def meaning_of(name: str, known: Collection[str]) -> Meaning | None:
    """What was meant by a key that is not among `known`."""
    section, _, word = name.rpartition(".")
    ours = _keys_by_last_part(known, section)
    foreign = foreign_meaning(word, known)
    if word in ours and (section or not foreign) and ours[word] != name:
        return Meaning((ours[word],))
    if foreign:
        return foreign
    if section in SECTIONS:
        meant = mistyped(word, [part for part, key in ours.items() if key.startswith(f"{section}.")])
    else:
        meant = mistyped(word, [*vocabulary.KEYS, *ours])
    if meant is None:
        return None
    return Meaning((ours[meant],)) if meant in ours else foreign_meaning(meant, known)


def recommended(meaning: Meaning, known: Collection[str]) -> tuple[str, str]:
    """The key to use and its value, if it needs a certain one. The key is "" if the command has none."""
    for entry in meaning.keys:
        key, _, value = entry.partition(" ")
        if key in known:
            return key, value
    return "", ""


def has_equivalent(name: str, known: Collection[str]) -> bool:
    """Whether another command's key has one of the same meaning among `known`, as batch_size has per_batch_size."""
    meaning = foreign_meaning(name, known) if "." not in name else None
    return meaning is not None and recommended(meaning, known)[0] != ""


def key_hint(name: str, known: Collection[str], *, as_flag: bool = False) -> str:
    """Sentences that follow "Unknown key NAME.", with a space before them. "" if nothing is known about `name`."""
    meaning = meaning_of(name, known)
    if meaning is None:
        return ""
    key, value = recommended(meaning, set(known) - {name})
    if not meaning.keys:
        return f" {meaning.note}"
    if not key:
        return " This command has no such setting. Leave it out."
    if as_flag:
        advice = f"Use --{key} {value}." if value else f"Did you mean '--{key}'?"
    else:
        section, dot, _ = name.rpartition(".")
        place = ", at the top level" if section and "." not in key else ""
        key = key.removeprefix(section + dot)
        advice = f"Set '{key}' to {value}{place}." if value else f"Did you mean '{key}'{place}?"
    return f" {advice} {meaning.note}".rstrip()


def first_match(text: str, advice_by_pattern: Mapping[str, str]) -> str:
    """The advice for `text`, with a space before it, or ""."""
    for pattern, advice in advice_by_pattern.items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return f" {advice}"
    return ""


def value_hint(key: str, value: object) -> str:
    """Advice for a value that `key` refuses and that other tools take, or ""."""
    return first_match(str(value), vocabulary.VALUES.get(key, {}))


def name_hint(name: str, known: Collection[str], foreign: Mapping[str, str]) -> str:
    """For an unknown layer, loss or transform. `foreign` is its table in `vocabulary`."""
    if name in foreign:
        return f" {foreign[name]}"
    meant = mistyped(name, known)
    return f" Did you mean '{meant}'?" if meant else ""
