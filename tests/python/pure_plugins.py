"""One plugin of each role that needs nothing but Python, and so can be built as it is."""

from collections import Counter, OrderedDict

import titan_host as titan


class Lru(titan.Policy):
    def init(self, shape):
        self.queues = [OrderedDict() for _ in range(shape.pools)]

    def step(self, pool, events, arrivals):
        queue = self.queues[pool]
        for event in events:
            if event.kind is titan.EventKind.RELEASE:
                queue[event.entry] = None
            elif event.kind in (titan.EventKind.PIN, titan.EventKind.REMOVE):
                queue.pop(event.entry, None)
        return [queue.popitem(last=False)[0] for _ in arrivals]


class Popular(titan.Predictor):
    """Guesses the router's early favourites that are common in the fit split."""

    needs = ("lookahead",)
    parameters = (titan.Parameter("count", "How many to guess", 4),)

    def init(self, model, guesses_per_layer):
        self.count = titan.host.integer_parameter("count")
        if self.count < 1:
            raise titan.Refusal("`count` must be at least 1")
        self.layers, self.common = titan.routing.model().layers, b""

    def on_routing(self, layer, picks):
        logits = titan.routing.lookahead(layer + 1)
        best = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)[: self.count]
        return [titan.Guess(layer + 1, it, 0.9 if it in self.common else 0.8) for it in best]

    def fit(self):
        sequences = range(titan.dataset.sequences())
        counts = Counter(pick for it in sequences for pick in titan.dataset.picks(it, 0))
        self.common = bytes(sorted(expert for expert, _ in counts.most_common(8)))
        return f"saw {counts.total()} picks"

    def save(self):
        return self.common

    def load(self, saved):
        self.common = saved


class DropLast(titan.Rerouter):
    def reroute(self, proposal):
        kept = len(proposal.picks) - (not proposal.resident[proposal.picks[-1]])
        return titan.Route(proposal.picks[:kept])


class Thirds(titan.Chunker):
    def decide(self, sequence, bytes, positions):
        return [titan.Decision(position.offset % 3 == 0) for position in positions]
