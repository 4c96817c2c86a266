"""The base of every group of settings."""

from typing import TypeVar, cast

from pydantic import BaseModel, ConfigDict

_Own = TypeVar("_Own", bound="Section")


class Section(BaseModel):
    """Settings that refuse unknown keys. The docstring under each field is its `--help` text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def of(cls: type[_Own], whole: "Section") -> _Own:
        """This group of settings alone, from a config that has it among others."""
        values = {key: getattr(whole, key) for key in cls.model_fields}
        return cast(_Own, cls.model_construct(whole.model_fields_set & values.keys(), **values))
