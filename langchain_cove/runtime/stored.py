"""Base class of results that users pickle."""

from typing import Any

from pydantic import BaseModel


class StoredModel(BaseModel):
    """Assigns defaults to the fields that an older pickle lacks."""

    def __setstate__(self, state: dict[Any, Any]) -> None:
        fields = type(self).model_fields.items()
        defaults = {name: field.get_default(call_default_factory=True) for name, field in fields}
        super().__setstate__({**state, "__dict__": defaults | state["__dict__"]})
