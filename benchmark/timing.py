"""One timed call with its peak memory, and the table of all of them."""

import threading
import time

import psutil

SURVEY_SIZES = ("survey-lite", "survey-deep", "untuned-survey")
SIZES = ("lite", "paper", "untuned", *SURVEY_SIZES)
# Whole methods stand beside the peer of their first part, although it returns no T or E.
SHARED_PEERS = {"`run qe`": "QE φ and B template", "`run iterative`": "Iterate to the peer's A_lens"}


class PeakMemory:
    """Samples the resident memory of this process, or of its children if it has any."""

    def __enter__(self):
        self._own, self._children, self._done = 0, 0, threading.Event()
        self._servers = set(psutil.Process().children(recursive=True))
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        own = psutil.Process()
        while True:
            try:
                children = sum(child.memory_info().rss for child in set(own.children(recursive=True)) - self._servers)
                self._own, self._children = max(self._own, own.memory_info().rss), max(self._children, children)
            except psutil.NoSuchProcess:
                pass
            if self._done.wait(0.05):
                return

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self.gigabytes = (self._children or self._own) / 1e9


class Timer:
    """Calls are filed in `results` by job, size and way: peer, api or cli."""

    def __init__(self, benchmark, results, size):
        self._benchmark, self._results, self._size = benchmark, results, size
        self.record = {}

    def __call__(self, job, way, function, *arguments, scale=1):
        """`scale` is how many such calls make the whole job."""
        self._benchmark.group = job
        with PeakMemory() as memory:
            start = time.perf_counter()
            result = self._benchmark.pedantic(function, arguments, rounds=1)
            self.record |= {"seconds": scale * (time.perf_counter() - start)}
        self.record |= {"GB": memory.gigabytes}
        self._benchmark.extra_info = self.record
        self.file(job, way, self.record)
        return result

    def file(self, job, way, record):
        """A figure that was found along with the timed call, as a row of its own."""
        self._results.setdefault(job, {}).setdefault(self._size, {})[way] = record

    def peer(self, job):
        return _peer(self._results, job, self._size)


def _peer(results, job, size):
    return results.get(SHARED_PEERS.get(job, job), {}).get(size, {}).get("peer")


def merged(earlier, new):
    """A job's new timings replace all its old ones at that size, so no ratio mixes two runs."""
    results = {job: earlier.get(job, {}) | new.get(job, {}) for job in earlier | new}
    for job, source in SHARED_PEERS.items():
        for size in new.get(job, {}).keys() ^ new.get(source, {}).keys():
            results.get(source if size in new.get(job, {}) else job, {}).pop(size, None)
    return results


def _figure(value):
    return f"{value:.2g}" if value < 1 else f"{value:.{1 if value < 100 else 0}f}"


def _cell(record, peer, with_memory=True):
    if not record:
        return ""
    if not record["seconds"]:
        return "none needed"
    ratio = f" (**{_figure(peer['seconds'] / record['seconds'])}×**)" if peer else ""
    accuracy = f", A_lens {record['A_lens']:.3f}" if "A_lens" in record else ""
    memory = f", {max(record['GB'], 0.1):.1f} GB" if with_memory and "GB" in record else ""
    return f"{_figure(record['seconds'])} s{ratio}{memory}{accuracy}"


def markdown_table(results):
    lines = ["| Job | Size | Peer | Python API | CLI |", "|---|---|---|---|---|"]
    for job, sizes in results.items():
        for index, size in enumerate(size for size in SIZES if size in sizes):
            ways = sizes[size]
            peer = _peer(results, job, size)
            # The suite's own process keeps memory from earlier jobs, so the CLI's figure is the better one.
            api = _cell(ways.get("api"), peer, with_memory="cli" not in ways)
            cells = _cell(ways.get("peer"), None), api, _cell(ways.get("cli"), peer)
            lines.append(f"| {'' if index else job} | {size} | {' | '.join(cells)} |")
    return "\n".join(lines)
