"""The stacks that the real provider judges leave no setting out, so a new one cannot pass it by."""

from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from sliceyard.stacks.keys import Keys
from sliceyard.stacks.settings import Settings
from sliceyard.stacks.stack_file import read_stack


def settings_in(annotation):
    """Return each setting under a type, as (the class that declares it, its name)."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {setting for inner in get_args(annotation) for setting in settings_in(inner)}
    fields = annotation.model_fields.items()
    return {it for name, field in fields for it in (declared(annotation, name), *settings_in(field.annotation))}


def declared(model, name):
    return next(it for it in model.__mro__ if name in vars(it).get("__annotations__", {})), name


def settings_used(value):
    if isinstance(value, BaseModel):
        names = value.model_fields_set
        return {it for name in names for it in (declared(type(value), name), *settings_used(getattr(value, name)))}
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return {setting for item in inner for setting in settings_used(item)}


def test_the_stacks_use_every_setting():
    files = Path(__file__).with_name("project").glob("Pulumi.*.yaml")
    used = {it for file in files for it in settings_used(Settings.model_validate(Keys(read_stack(file)).raw))}
    # The names of columns reach no resource, and most of them exclude each other.
    unused = {(model.__name__, name) for model, name in settings_in(Settings) - used}
    assert {it for it in unused if not it[0].endswith("Columns")} == set()
