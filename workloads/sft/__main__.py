from functools import partial

from ...specs.work.jobs import SftJob
from ..entry import run_stage
from ..train.driver import train
from ..train.gauges import with_gauges

run_stage(SftJob, partial(with_gauges, train))
