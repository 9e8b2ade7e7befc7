"""The front and a replica of our own engine, in one process: adapters, the canary, load and failures."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from sliceyard.specs.work.jobs import Model
from sliceyard.specs.work.traffic import Traffic
from sliceyard.workloads.compile_cache import CompileCache
from sliceyard.workloads.model.engine import Engine, Reply
from sliceyard.workloads.serve import front
from sliceyard.workloads.serve.desk import Desk
from support import networks
from support.processes import until
from support.serving import TINY, local_api, local_client, published, write_random_adapter

HELLO = [{"role": "user", "content": "Hi"}]


def chat(client, model="tiny", **options):
    return client.chat.completions.create(model=model, messages=HELLO, max_tokens=6, temperature=0, **options)


def new_engine(folder, adapter=None):
    return Engine(Model(name="tiny", source=str(folder), revision="0"), adapter, 8)


@pytest.mark.integration
def test_more_adapters_than_are_kept_answer_at_once_each_as_it_would_alone(tiny_model, tmp_path):
    folders = {f"n{n}": write_random_adapter(tmp_path / str(n), tiny_model, n) for n in range(6)}
    alone, engine = {}, new_engine(tiny_model)
    prompt = engine.chat.encode([engine.chat.render(HELLO)])[0]
    for name, folder in folders.items():
        [reply] = new_engine(tiny_model, str(folder)).complete([Reply(prompt, 6, 1)])
        alone[f"tiny:{name}"] = engine.chat.decode(reply.tokens)
    desk = Desk(Traffic(model=TINY, named={name: published(it, name) for name, it in folders.items()}), 256)
    with local_client(local_api(engine, 128, desk=desk)) as client, ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda name: chat(client, name), [*alone] * 2))
    assert [it.choices[0].message.content for it in replies] == [*alone.values()] * 2 and len({*alone.values()}) == 6


def test_log_probabilities_are_those_of_a_full_pass(tiny_model, tmp_path):
    adapter, engine = write_random_adapter(tmp_path, tiny_model, 0, rank=12), new_engine(tiny_model)
    with local_client(local_api(engine, 128, adapter)) as client:
        entries = chat(client, "tiny:tuned", logprobs=True, top_logprobs=3).choices[0].logprobs.content
    prompt = engine.chat.encode([engine.chat.render(HELLO)])[0]
    logits = networks.logits(networks.load(tiny_model, str(adapter)), prompt)[-1]
    best = np.sort(logits - np.log(np.exp(logits).sum()))[::-1][:3]
    assert [it.logprob for it in entries[0].top_logprobs] == pytest.approx(best, abs=1e-3) and len(entries) == 6


def test_an_adapter_that_cannot_be_loaded_fails_its_own_requests_and_shows_no_path(tiny_model, tmp_path, caplog):
    with local_client(local_api(new_engine(tiny_model), 128, tmp_path / "gone")) as client:
        with pytest.raises(openai.InternalServerError, match="adapter cannot be loaded") as failure:
            chat(client, "tiny:tuned")
        assert str(tmp_path) not in failure.value.message and chat(client).choices


def test_the_canary_gets_its_share_and_a_user_stays_with_one_adapter():
    traffic = Traffic(model=TINY, live=published("a", "a"), canary=published("b", "b"), canary_percent=20)
    runs = [traffic.choose("tiny:tuned", f"user {n}").run for n in range(2000)]
    assert runs.count("b") / 2000 == pytest.approx(0.2, abs=0.03)
    assert runs == [traffic.choose("tiny:tuned", f"user {n}").run for n in range(2000)]
    assert {traffic.choose("tiny:tuned", None).run for _ in range(200)} == {"a", "b"}
    assert (traffic.choose("tiny:canary", None).run, traffic.choose("tiny", None)) == ("b", None)


class Held:
    """A replica that answers once it is let go."""

    def __init__(self):
        self.count, self.go = 0, threading.Event()

    async def answer(self, question):
        self.count += 1
        if b'"stream":true' in question.content.replace(b" ", b""):
            yield []
        while not self.go.is_set():
            await asyncio.sleep(0.01)
        yield {"choices": []}


def test_past_its_capacity_the_service_answers_429_while_the_others_still_wait():
    desk, replica = Desk(Traffic(model=TINY), 3), Held()
    desk.ready = 2
    with local_client(front.build_front(desk, replica.answer, 128)) as client, ThreadPoolExecutor(6) as threads:
        waiting = [threads.submit(lambda n=n: list(chat(client, stream=n % 2 == 0))) for n in range(6)]
        until(lambda: replica.count == 6)
        try:
            with pytest.raises(openai.RateLimitError, match="capacity of 6") as refusal:
                chat(client)
            assert refusal.value.response.headers["Retry-After"] and client.models.list().data
        finally:
            replica.go.set()
        assert all(it.result() for it in waiting) and chat(client).model == "tiny"


def test_a_client_that_leaves_a_stream_frees_its_place():
    desk, replica = Desk(Traffic(model=TINY), 1), Held()
    with local_client(front.build_front(desk, replica.answer, 128)) as client:
        chat(client, stream=True).close()
        until(lambda: not desk._in_progress)
        replica.go.set()
        assert chat(client).model == "tiny"


def test_a_silent_replica_times_out_and_a_broken_one_shows_nothing_of_its_error(monkeypatch):
    async def broken(question):
        yield []
        raise OSError("gs://bucket/published/x")

    monkeypatch.setattr(front, "REPLY_SECONDS", 0.05)
    with local_client(front.build_front(Desk(Traffic(model=TINY), 1), Held().answer, 128)) as client:
        with pytest.raises(openai.APIStatusError) as failure:
            chat(client)
        assert (failure.value.status_code, failure.value.code) == (408, "timeout")
    with local_client(front.build_front(Desk(Traffic(model=TINY), 1), broken, 128)) as client:
        with pytest.raises(openai.APIError, match="The replica failed") as failure:
            list(chat(client, stream=True))
        assert "gs://" not in str(failure.value.body)


def test_a_replaced_service_sends_its_clients_away():
    desk = Desk(Traffic(model=TINY), 1)
    with local_client(front.build_front(desk, Held().answer, 128)) as client:
        assert "connection" not in client.models.with_raw_response.list().headers
        desk.is_replaced = True
        assert client.models.with_raw_response.list().headers["connection"] == "close"


def test_a_damaged_archive_of_compiled_programs_is_passed_over_and_written_anew(tmp_path):
    first, second, third = (CompileCache(tmp_path / name, str(tmp_path / "cache.tar")) for name in "abc")
    first.restore()
    (tmp_path / "a/program").write_bytes(b"x" * 50_000)
    first.save()
    (tmp_path / "cache.tar").write_bytes((tmp_path / "cache.tar").read_bytes()[:20_000])
    second.restore()
    assert not [*(tmp_path / "b").iterdir()]
    (tmp_path / "b/program").write_bytes(b"y")
    second.save()
    third.restore()
    assert (tmp_path / "c/program").read_bytes() == b"y"
