from functools import partial

from ...specs.work.jobs import ConversationsJob
from ..data.prepare import prepare
from ..entry import run_stage
from .content import CONVERSATIONS

run_stage(ConversationsJob, partial(prepare, content=CONVERSATIONS))
