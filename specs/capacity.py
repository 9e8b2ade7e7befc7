"""How machines are obtained: on demand, Spot, flex-start or from a reservation."""

import re
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator, field_validator

from .base import Spec
from .errors import show

_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_PATH = re.compile(
    r"(?:https://(?:www|compute)\.googleapis\.com/compute/\w+/)?"
    rf"(?:projects/(?P<project>[-a-z0-9]+)/(?:zones/(?P<zone>{_NAME})/)?reservations/)?"
    rf"(?P<path>{_NAME}(?:/reservationBlocks/{_NAME}(?:/reservationSubBlocks/{_NAME})?)?)"
)
_WORDS = {"ondemand": "onDemand", "spot": "spot", "flexstart": "flexStart"}


def _parse(reservation: str) -> re.Match[str]:
    if match := _PATH.fullmatch(reservation):
        return match
    raise ValueError(
        f"{show(reservation)} is not a reservation path; write NAME, NAME/reservationBlocks/BLOCK or "
        "NAME/reservationBlocks/BLOCK/reservationSubBlocks/SUB, after projects/PROJECT/reservations/ if "
        "another project shares it"
    )


class Reserved(Spec):
    reservation: str
    """A name, a block or a sub-block, in this project or shared by another."""

    @field_validator("reservation")
    @classmethod
    def _check(cls, reservation: str) -> str:
        return _parse(reservation.strip().strip("/")).string

    @property
    def name(self) -> str:
        return _parse(self.reservation)["path"].partition("/")[0]

    @property
    def owner(self) -> str | None:
        return _parse(self.reservation)["project"]

    @property
    def zone(self) -> str | None:
        return _parse(self.reservation)["zone"]

    def affinity_value(self, project: str) -> str:
        """The form that GKE takes: never a zone, and a project only if it is another one."""
        path = _parse(self.reservation)["path"]
        return path if self.owner in (None, project) else f"projects/{self.owner}/reservations/{path}"


def _read(value: Any) -> Any:
    if isinstance(value, Reserved):
        return value
    if isinstance(value, dict):
        return Reserved.model_validate(value)
    if isinstance(value, str) and (word := _WORDS.get(re.sub(r"[-_\s]", "", value.lower()))):
        return word
    raise ValueError(
        f"{show(value)} is not a kind of capacity; write one of spot, onDemand, flexStart or {{reservation: NAME}}"
    )


Capacity = Annotated[
    Literal["onDemand", "spot", "flexStart"] | Reserved,
    PlainValidator(_read),
    PlainSerializer(lambda value: value.model_dump() if isinstance(value, Reserved) else value),
]
