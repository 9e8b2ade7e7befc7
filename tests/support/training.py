"""The training loop without Ray. As a script it takes a job as JSON, and runs on the devices of XLA_FLAGS.

A second argument is the step in whose checkpoint it is killed.
"""

import json
import os
import signal
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from sliceyard.components import TpuV6eSliceArgs
from sliceyard.specs.work.jobs import Adapter, Model, PredictJob, TrainJob
from sliceyard.specs.work.settings import DataArgs, PredictArgs
from sliceyard.specs.work.tuning import TrainArgs
from sliceyard.workloads.data.pair import Pair
from sliceyard.workloads.model.chat import ChatFormat
from support.pairs import tokenize

PAIRS = [
    Pair([{"role": "user", "content": "Say" + "!" * (n % 5) + f" {n}"}], f"{n} yes" + "s" * (n % 3), f"{n} no")
    for n in range(21)
]


class Listener:
    def progress(self, message, **figures):
        pass


def make_job(model, folder, **settings):
    chat = ChatFormat(model, "tiny")
    rows = [tokenize(pair, chat, DataArgs(source="x")) | {"pair": json.dumps(pair._asdict())} for pair in PAIRS]
    for split, part in (("train", rows[:16]), ("held_out", rows[16:])):
        (folder / "pairs" / f"split={split}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(part), folder / "pairs" / f"split={split}" / "0.parquet")
    defaults = {
        "learning_rate": 3e-3,
        "batch_size": 4,
        "epochs": 2,
        "lora_rank": 4,
        "checkpoint_every_steps": 3,
    }
    return TrainJob(
        model=Model(name="tiny", source=str(model), revision="0"),
        output=str(folder / "run"),
        settings=TrainArgs(**defaults | settings),
        pool=TpuV6eSliceArgs(topology="2x4").describe("main"),
        backend="cpu",
        data=str(folder),
    )


def predict_job(trained, folder, **settings):
    job, result = trained
    return PredictJob(
        model=job.model,
        output=str(folder / "run"),
        settings=PredictArgs(**{"batch_size": 2, "max_reply_tokens": 6} | settings),
        pool=job.pool,
        backend="cpu",
        adapter=Adapter(folder=result["adapter"], rank=4),
        data=job.data,
    )


def die_before_renaming(name):
    """Orbax writes a checkpoint under a passing name, and renames it last."""

    def hook(event, arguments):
        if event == "os.rename" and os.path.basename(arguments[1]) == name:  # noqa: PTH119
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


if __name__ == "__main__":
    from sliceyard.workloads.model import network
    from sliceyard.workloads.train.worker import tune

    network._PLATFORMS_WITHOUT_LAYOUT = ()  # Activations are laid out as on accelerators.
    if len(sys.argv) > 2:
        die_before_renaming(sys.argv[2])
    print(json.dumps(tune(TrainJob.model_validate_json(sys.argv[1]), Listener())))
