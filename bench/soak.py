"""Holds `titan-host serve` under unruly clients, and checks every answer against `run`.

The clients chat, sample, leave early and send rubbish, while a sound and a faulting build of a
policy take turns, and the pool of KV blocks is too small for them all. It exits with 1 if an answer
is wrong, if memory grows, or if one of those things never happened.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from threading import Event
from typing import Any

ROOT = Path(__file__).parents[1]
BUILDS = [ROOT / "plugins/dist/lru.wasm", ROOT / "tests/fixtures/faulty-policy.wasm"]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
EVENT = re.compile(rb"^data: (.*)\n", re.MULTILINE)
MAX_BODY = 1 << 16
# Reached only if something hangs, even on a machine that is paused now and then.
PATIENCE = 600
RUBBISH = [
    (b'{"messages": [{"role": "user", "cont', 400),
    (b"\xff\xfe\x00", 400),
    (b"[" * 10_000, 400),
    (b'{"messages": "hi"}', 400),
    (b'{"messages": [{"role": "user", "content": "hi"}], "n": 0}', 400),
    (b" " * (MAX_BODY + 1), 413),
]
SERIES = {
    "cancelled": 'answers_total{finish="cancelled"}',
    "faults": "plugin_faults_total",
    "blocks hit": "prefix_hit_blocks_total",
    "blocks evicted": "kv_evictions_total",
    "preempted": "preemptions_total",
}
HAPPENINGS = ["correct", "left", "malformed", "refused with 429", *SERIES]

Json = dict[str, Any]


@dataclass
class Case:
    path: str
    request: Json
    text: str


def rehearse(titan: list[str], number: int) -> list[Case]:
    """A chat of three turns and a sample, with the texts that `run` gives."""

    def run(*flags: object, stdin: str = "") -> list[str]:
        command = [*titan, *map(str, flags), "--json", "--quiet"]
        output = subprocess.check_output(command, input=stdin.encode())
        return [json.loads(line)["text"] for line in output.splitlines()]

    length = 8 + 3 * number
    questions = [f"Tell me about the number {number}.", f"And {number * 7 + 5}?", "Double it."]
    answers = run("--chat", "--max-tokens", length, stdin="\n".join(questions))
    cases: list[Case] = []
    messages: list[Json] = []
    for question, answer in zip(questions, answers, strict=True):
        messages.append({"role": "user", "content": question})
        cases.append(Case(CHAT, {"messages": messages.copy(), "max_tokens": length}, answer))
        messages.append({"role": "assistant", "content": answer})

    sampling = {"prompt": f"Sample {number}", "temperature": 1, "seed": number, "max_tokens": 40}
    [text] = run("--raw", *(f"--{key.replace('_', '-')}={it}" for key, it in sampling.items()))
    stop = text[-8:-5]
    return [*cases, Case(COMPLETIONS, sampling | {"stop": stop}, text.partition(stop)[0])]


def text_of(body: bytes, streamed: bool) -> str:
    parts = [body]
    if streamed:
        *parts, last = EVENT.findall(body)
        if last != b"[DONE]":
            raise RuntimeError(f"a stream ended with {last!r}")
    return joined(parts)


def joined(parts: list[bytes]) -> str:
    choices = [json.loads(part)["choices"][0] for part in parts]
    return "".join(
        choice.get("text") or choice.get("delta", choice.get("message", {})).get("content", "")
        for choice in choices
    )


class Client:
    def __init__(self, address: str, scripts: list[list[Case]], seed: int) -> None:
        self.connection = HTTPConnection(address, timeout=PATIENCE)
        self.scripts = scripts
        self.random = random.Random(seed)
        # With every name from the start, since another thread reads it.
        self.tally = Counter(dict.fromkeys(["wrong", *HAPPENINGS], 0))

    def run(self, end: Event) -> None:
        with closing(self.connection):
            while not end.is_set():
                self.random.choice([self.converse, self.leave, self.send_rubbish])()

    def converse(self) -> None:
        for case in self.random.choice(self.scripts):
            streamed = self.random.random() < 0.5
            while True:
                response = self.post(case.path, json.dumps(case.request | {"stream": streamed}))
                body = response.read()
                if response.status != 429:
                    break
                self.tally["refused with 429"] += 1
                time.sleep(0.1)
            self.expect(response.status == 200 and text_of(body, streamed) == case.text, "correct")

    def leave(self) -> None:
        """While uploading, while waiting, or in the middle of an answer."""
        case, streamed = self.random.choice(self.scripts)[0], self.random.random() < 0.5
        body = json.dumps(case.request | {"max_tokens": 900, "stream": streamed})
        sent = self.random.choice([body, body, body, body[:20]])
        self.connection.request("POST", CHAT, sent, {"content-length": str(len(body))})
        if streamed and sent == body:
            with self.connection.getresponse() as response:
                heard = joined(EVENT.findall(response.read(self.random.randrange(1000))))
        else:
            heard = ""
            time.sleep(self.random.random() / 5)
        self.connection.close()
        # The shorter answer may have been cut within a character.
        known = case.text.rstrip("\N{REPLACEMENT CHARACTER}")
        self.expect(heard.startswith(known) or known.startswith(heard), "left")

    def send_rubbish(self) -> None:
        body, status = self.random.choice(RUBBISH)
        response = self.post(CHAT, body)
        self.expect("error" in json.load(response) and response.status == status, "malformed")

    def post(self, path: str, body: str | bytes) -> HTTPResponse:
        self.connection.request("POST", path, body)
        return self.connection.getresponse()

    def expect(self, is_right: bool, name: str) -> None:
        self.tally[name if is_right else "wrong"] += 1


def metric(address: str, series: str) -> int:
    with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith(f"titan_{series}"))


def resident_mib(process: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])) / 1024


def install(build: Path, plugin: Path) -> None:
    Path(shutil.copy(build, plugin.with_suffix(".next"))).replace(plugin)


def count(address: str, clients: list[Client]) -> Counter[str]:
    tally = sum((client.tally for client in clients), Counter[str]())
    tally.update({name: metric(address, series) for name, series in SERIES.items()})
    return tally


def supervise(
    address: str, process: int, clients: list[Client], plugin: Path, seconds: float
) -> list[float]:
    """Swaps builds and samples memory, for longer than `seconds` if something is yet to happen."""
    # Time is counted in naps, so that none counts while the machine is paused.
    nap, swaps = min(1, seconds / 20), 0
    memory: list[float] = []
    while len(memory) * nap < seconds + PATIENCE:
        time.sleep(nap)
        memory.append(resident_mib(process))
        tally = count(address, clients)
        if len(memory) * nap >= seconds and all(tally[name] for name in HAPPENINGS):
            break
        # A faulty build stays until it has failed.
        if len(memory) % 4 == 0 and tally["faults"] >= (swaps + 1) // 2:
            swaps += 1
            install(BUILDS[swaps % 2], plugin)
    return memory


def soak(
    command: list[str], scripts: list[list[Case]], plugin: Path, crowd: int, seconds: float
) -> tuple[Counter[str], list[float]]:
    """What happened how often, and the server's memory over time."""
    install(BUILDS[0], plugin)
    flags = f"--port 0 --watch --quiet --max-body {MAX_BODY} --client-timeout {PATIENCE}"
    # Fewer places than clients, so that the queue fills.
    queue = ["--queue", str(max(1, crowd // 4)), "--plugin", str(plugin)]
    command = [*command, *flags.split(), *queue]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = server.stdout.readline().split("/")[-2]
            clients, end = [Client(address, scripts, seed) for seed in range(crowd)], Event()
            with ThreadPoolExecutor(crowd) as pool:
                runs = [pool.submit(client.run, end) for client in clients]
                try:
                    memory = supervise(address, server.pid, clients, plugin, seconds)
                finally:
                    end.set()
            for run in runs:
                run.result()
            tally = count(address, clients)
        finally:
            server.terminate()
    if server.returncode != 0:
        sys.exit(f"the server exited with {server.returncode}")
    return tally, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--titan", default=str(ROOT / "target/release/titan-host"))
    parser.add_argument("--model", default=str(ROOT / "tests/fixtures/granite-tiny"))
    parser.add_argument("--capacity", default="3", help="few slots, so that the policy is asked")
    parser.add_argument("--memory", help="the server's budget, in place of --capacity")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--parallel", default="4")
    parser.add_argument("--kv-blocks", default="6")
    parser.add_argument("--kv-plugin", default="prefix")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--chats", type=int, default=16, help="how many different ones to hold")
    parser.add_argument("--growth", type=float, default=2, help="the MiB that memory may grow by")
    flags = parser.parse_args()

    common = ["--model", flags.model, "--threads", flags.threads, "--ignore-eos"]
    serve = [flags.titan, "serve", *common, "--parallel", flags.parallel]
    serve += ["--kv-blocks", flags.kv_blocks, "--kv-plugin", flags.kv_plugin]
    serve += ["--memory", flags.memory] if flags.memory else ["--capacity", flags.capacity]
    scripts = [rehearse([flags.titan, *common], number) for number in range(flags.chats)]
    texts = [case.text for script in scripts for case in script]
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder) / "policy.wasm"
        tally, memory = soak(serve, scripts, plugin, flags.clients, flags.seconds)

    size = len(memory)
    fifths = [statistics.median(memory[size * n // 5 : size * (n + 1) // 5 + 1]) for n in range(5)]
    print(f"{flags.clients} clients for {flags.seconds:g} s, {len(set(texts))} different answers")
    print(", ".join(f"{name}: {tally[name]}" for name in ["wrong", *HAPPENINGS]))
    print("resident MiB in each fifth:", *(f"{it:.1f}" for it in fifths), f"peak {max(memory):.1f}")
    failures = [f"nothing was counted as `{name}`" for name in HAPPENINGS if not tally[name]]
    if tally["wrong"]:
        failures.append("some replies were wrong")
    if len(set(texts)) < 0.9 * len(texts):
        failures.append("the answers are too alike to tell whose is whose")
    # The first fifth is for warming up.
    if max(fifths[2:]) > fifths[1] + flags.growth:
        failures.append("memory grew")
    sys.exit("; ".join(failures) or None)


if __name__ == "__main__":
    main()
