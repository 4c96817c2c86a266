"""The base class of every group of settings."""

from typing import Any, ClassVar, TypeVar, cast

from pydantic import BaseModel, ConfigDict

Roles = tuple[object, ...]
_Group = TypeVar("_Group", bound="Section")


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

    help_title: ClassVar[str] = ""
    """The heading of these settings in `--help_all` and in docs/flags.md."""
    default_roles: ClassVar[Roles] = ()
    """The roles of every field that this class declares. See `roles.py`."""

    @classmethod
    def of(cls: type[_Group], whole: "Section") -> _Group:
        """This group of settings alone, from a config that has it among others."""
        values = {key: getattr(whole, key) for key in cls.model_fields}
        return cast(_Group, cls.model_construct(whole.model_fields_set & values.keys(), **values))

    def explicit_values(self) -> dict[str, Any]:
        """The values that were set, without those left at their defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}
