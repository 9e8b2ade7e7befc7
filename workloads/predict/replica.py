"""A copy of the model on some chips of one host, which answers a part at a time."""

import functools
import os
from typing import TYPE_CHECKING, Any

from ray.util.tpu import get_jax_env_vars

from ...specs.errors import WorkError
from ...specs.hardware.tpu import TpuPool
from ...specs.work.jobs import PredictJob, Report
from ..conversations.conversation import CALLS
from ..data.drops import Dropped
from ..data.tokens import prompt_tokens
from ..entry import known_cause
from ..hosts import devices_per_chip
from ..model.chat import ChatFormat, chat_format_of
from .parts import IS_REPEAT, Parts, Row

if TYPE_CHECKING:
    from ..model.engine import Engine

# How a group of chips lies on one TPU host, by their number.
_SIDES = {1: "111", 4: "221", 8: "241"}


def standing_alone(chips: int, dimensions: int) -> dict[str, str]:
    """Return variables that detach this host from its slice, or the TPU runtime would wait for the other hosts."""
    bounds, topology = ",".join(_SIDES[chips]), "x".join(_SIDES[chips][:dimensions])
    alone = get_jax_env_vars(["localhost"], worker_id=0, process_bounds="1,1,1", chips_per_process_bounds=bounds)
    # Copies that share a host each need a port.
    port = str(8476 + int(os.environ.get("TPU_VISIBLE_CHIPS", "0").partition(",")[0]))
    own_port = {"TPU_PROCESS_PORT": port, "TPU_PROCESS_ADDRESSES": f"localhost:{port}"}
    shape = {"TPU_HOST_BOUNDS": "1,1,1", "TPU_CHIPS_PER_HOST_BOUNDS": bounds, "TPU_TOPOLOGY": topology}
    return alone | own_port | shape


class Replica:
    def __init__(self, job: PredictJob, chips: int) -> None:
        if job.backend == "tpu" and isinstance(job.pool, TpuPool):
            os.environ.update(standing_alone(chips, len(job.pool.shape.topology.split("x"))))
        self._job, self._devices, self._parts = job, chips * devices_per_chip(job.pool), Parts(job)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        """Answer the parts, and return a report for each. Ray Data would bury an error in its own text."""
        try:
            for part in map(int, batch["id"]):
                self._parts.answer(part, self.answer(self._parts.input(part)))
        except Exception as error:
            if not (cause := known_cause(error, self._job.output)):
                raise
            return {"report": [Report.of_error(cause).model_dump_json()]}
        return {"report": [Report().model_dump_json()] * len(batch["id"])}

    @property
    def _adapters(self) -> list[str | None]:
        """List the folders of the adapters to load, each at the index that is its number in the engine."""
        return list(dict.fromkeys(it and it.folder for it in self._job.models.values()))

    @functools.cached_property
    def engine(self) -> "Engine":
        import jax

        from ..model.engine import Engine
        from ..model.tensors import read_adapter

        job, backend, count = self._job, jax.default_backend(), jax.local_device_count()
        if backend != job.backend or (backend != "cpu" and count != self._devices):
            raise WorkError(f"JAX sees {count} {backend} devices, and not {self._devices} on {job.backend}.")
        engine = Engine(job.model, None, job.settings.batch_size, job.backend, chat_format_of(job))
        engine.hold({number: read_adapter(folder) for number, folder in enumerate(self._adapters) if folder})
        return engine

    def answer(self, rows: list[Row]) -> list[Row]:
        """Return the rows with their replies added. A row that cannot be answered keeps its place, with an `error`."""
        from ..model.engine import Reply

        engine, settings = self.engine, self._job.settings
        limit = min(settings.max_reply_tokens, engine.max_positions // 2)
        room = min(settings.max_prompt_tokens, engine.max_positions - limit)
        asked: dict[Reply, tuple[Row, str]] = {}
        for row in (row for row in rows if "error" not in row and not row.get(IS_REPEAT)):
            try:
                prompt = prompt_tokens(row["prompt"], engine.chat, row.get("tools"))
            except Dropped as dropped:
                row["error"] = dropped.detail
                continue
            row["promptCut"] = len(prompt) > room
            if isinstance(row.get("expected"), dict):
                row["expected"] = _as_written(row, engine.chat)
            for name, adapter in self._job.models.items():
                number = self._adapters.index(adapter and adapter.folder)
                asked[Reply(engine.chat.shorten(prompt, room), limit, number)] = row, name
        # One model's prompts share their start. Those of like length share a batch, which keeps its cache short.
        for _ in engine.complete(sorted(asked, key=lambda reply: (reply.adapter, -len(reply.prompt)))):
            pass
        for reply, (row, name) in asked.items():
            row[name] = engine.chat.decode(reply.tokens[: -1 if reply.finish == "stop" else None])
            row |= {f"{name}Finish": reply.finish, f"{name}Tokens": len(reply.tokens)}
        return rows


def _as_written(row: Row, chat: ChatFormat) -> str | None:
    """Return the text that a model writes for an expected message with tool calls, or None if it cannot write one."""
    try:
        whole = chat.render_finished([*row["prompt"], row["expected"]], row.get("tools"))
        said = whole.removeprefix(chat.render(row["prompt"], None, row.get("tools")))
    except ValueError:
        return None
    is_written = all(call["function"]["name"] in said for call in row["expected"][CALLS])
    return chat.decode(chat.encode([said])[0][:-1]) if is_written else None
