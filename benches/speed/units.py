"""Figures as text, to three significant digits."""


def rounded(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if value >= 100 else f"{value:g}"


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= size:
            return f"{rounded(ns / size)} {unit}"
    return f"{rounded(ns)} ns"


def size(count: float) -> str:
    return f"{rounded(count / 2**20)} MiB" if count >= 2**20 else f"{rounded(count)} B"


def times(ratio: float) -> str:
    return f"{rounded(ratio)}\N{MULTIPLICATION SIGN}"
