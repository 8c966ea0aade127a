"""Ranks on this machine alone."""

import json
import os
import re
import shutil
import signal
import time
import urllib.request
from pathlib import Path

import pytest
from jobs import (
    ANSWER,
    LOOPBACK,
    MPIRUN,
    PATIENCE,
    ROOT,
    SHARED_MEMORY,
    TINY,
    TITAN,
    ask,
    error,
    is_running,
    job,
    process_of,
    records,
    run,
    running,
    status,
)


@pytest.mark.parametrize(
    ("ranks", "wire", "tokens", "flags"),
    [
        # More than a prefill chunk, so that some messages are too long to be sent eagerly.
        (2, SHARED_MEMORY, 300, []),
        (2, LOOPBACK, 300, ["--quant", "none"]),
        (3, SHARED_MEMORY, 40, ["--stepwise", "--pool", "global"]),
    ],
)
def test_logits_are_bit_identical_to_one_ranks(ranks, wire, tokens, flags):
    ids = ",".join(str(position * position % 251) for position in range(tokens))
    score = ["score", "--model", "tiny", "--ids", ids, "--json", *flags]
    [one] = records([TITAN, *score, "--logits", "one"])
    shared = [*score, "--logits", "several", "--capacity", "2", "--strict"]
    [several] = records([*MPIRUN, *wire, "-n", str(ranks), TITAN, *shared])
    assert Path("one").read_bytes() == Path("several").read_bytes()
    assert (several["ranks"], several["machines"], "ranks" in one) == (ranks, 1, False)
    assert all(rank["cache_misses"] > 0 for rank in several["per_rank"])


def test_only_rank_0_reads_and_prints_and_each_has_its_own_plugins():
    [alone] = records([TITAN, *ANSWER, "--json"], "Hello")
    shared = run(job(ANSWER, ANSWER), "Hello")
    # Open MPI gives a rank a terminal to write to, so control characters are spelt out.
    text = re.sub(r"\\u\{(\w+)\}", lambda code: chr(int(code[1], 16)), shared.stdout)
    assert (shared.returncode, text) == (0, alone["text"] + "\n")
    assert shared.stderr.count("answer: 12 tokens") == 1, shared.stderr

    flags = [*ANSWER, "--prompt", "Hello", "--json"]
    leader = [*flags, "--capacity", "3", "--plugin", "lru", "--plugin", "none"]
    [record] = records(job(leader, [*flags, "--capacity", "2", "--plugin", "arc"]))
    setups = [(rank["slots"], rank["policy"], rank["predictor"]) for rank in record["per_rank"]]
    assert setups == [(9, "lru", "none"), (6, "arc", "lookahead")]
    assert record["prefetch"]["guessed"] > 0
    assert record["ssd_bytes"] == sum(rank["ssd_bytes"] for rank in record["per_rank"])
    row = 4 * json.loads((TINY / "config.json").read_text())["hidden_size"]
    # Each of 3 layers sends a row and gets up to 2; then there are the order and the report.
    assert 3 * row < record["net_bytes_per_token"] < 9 * row + 1024
    assert 0 < record["net_s"] < record["total_s"]


def test_the_simulator_counts_as_two_live_ranks_do():
    Path("prompts.jsonl").write_text('{"prompt": "A prompt to begin with", "split": "heldout"}')
    cell = ["--capacity", "2", "--plugin", "lfu-decay", "--plugin", "none", "--json"]
    record = ["record", *ANSWER, "--raw", "--prompts", "prompts.jsonl", *cell]
    [live] = records(job(record, record))
    simulate = [TITAN, "simulate", "--trace", "trace.safetensors", "--ranks", "2", *cell]
    simulated = records(simulate)[0]
    for name in ("hits", "misses"):
        assert simulated[name] == live["decode"][name] > 0
        assert simulated["prefill"][name] == live["prefill"][name]


def test_ranks_that_differ_refuse_to_start():
    flags = ["--prompt", "Hello", "--max-tokens", "1", "--quant", "none", "--model"]
    leader = [*flags, "tiny"]
    shutil.copytree("tiny", "other")
    weights = bytearray(Path("other/model.safetensors").read_bytes())
    weights[-2] ^= 1
    Path("other/model.safetensors").write_bytes(weights)
    assert "different weights" in error(job(leader, [*flags, "other"]))
    assert "none on rank 0" in error(job(leader, ["--model", "tiny", "--quant", "q8"]))
    scalar = [*job(leader), ":", "-n", "1", "env", "TITAN_SIMD=scalar", TITAN, *leader]
    assert "different instruction sets" in error(scalar)


def test_an_error_on_any_rank_ends_the_job_and_is_told_once():
    good, bad = [*ANSWER, "--prompt", "Hello"], ["--prompt", "Hello", "--model", "./absent"]
    assert re.match("error: rank 1: .*absent", error(job(good, bad)))
    assert "absent" in error(job(bad, good))
    dense = ["--prompt", "Hello", "--model", str(ROOT / "tests/fixtures/hnet-2stage")]
    assert "no experts to share" in error(job(dense, dense))
    assert "only run, score" in error(job(["simulate"], ["simulate"]))


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_a_rank_ends_the_job_with_an_error(victim):
    chat = [*ANSWER, "--chat", "--json"]
    with running(job(chat, chat)) as mpirun:
        assert ask(mpirun, "Hello")["ranks"] == 2
        processes = [process_of(mpirun, rank) for rank in (0, 1)]
        os.kill(processes[victim], signal.SIGKILL)
        assert mpirun.wait(PATIENCE) != 0
        assert "signal 9" in mpirun.stderr.read()
        assert not any(is_running(process) for process in processes)


def test_a_hung_rank_ends_the_job_and_an_idle_one_does_not():
    chat = [*ANSWER, "--chat", "--json", "--rank-timeout", "2"]
    with running(job(chat, chat)) as mpirun:
        ask(mpirun, "Hello")
        time.sleep(4.5)
        assert ask(mpirun, "Again")["ranks"] == 2
        os.kill(process_of(mpirun, 1), signal.SIGSTOP)
        print("Once more", file=mpirun.stdin, flush=True)
        assert mpirun.wait(PATIENCE) == 1
        assert "error: rank 1 has not answered for 2s" in mpirun.stderr.read()


def test_a_waiting_rank_sleeps_and_then_answers():
    chat = [*ANSWER, "--chat", "--json"]
    with running(job(chat, chat)) as mpirun:
        ask(mpirun, "Hello")
        follower = process_of(mpirun, 1)
        time.sleep(0.2)
        states = [status(follower)[0] for _ in range(20) if not time.sleep(0.013)]
        # One that spins is runnable all the time.
        assert "S" in states
        assert ask(mpirun, "Again")["cached_tokens"] > 0
        mpirun.stdin.close()
        assert mpirun.wait(PATIENCE) == 0


def test_the_server_listens_on_rank_0_and_gives_one_ranks_text():
    [alone] = records([TITAN, *ANSWER[:4], "--prompt", "Hello", "--json"])
    serve = ["serve", "--model", "tiny", "--port", "0", "--json"]
    with running(job(serve, serve)) as mpirun:
        url = json.loads(mpirun.stdout.readline())["url"]
        messages = [{"role": "user", "content": "Hello"}]
        body = {"model": "tiny", "messages": messages, "max_tokens": 12, "temperature": 0}
        request = urllib.request.Request(
            f"{url}/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE) as response:
            assert json.load(response)["choices"][0]["message"]["content"] == alone["text"]
        os.kill(process_of(mpirun, 0), signal.SIGTERM)
        assert mpirun.wait(PATIENCE) == 0
