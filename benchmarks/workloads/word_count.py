import re


def main(args):
    text = " ".join(f"Word{i % 500} the quick, brown fox{i % 13}." for i in range(30000))
    counts = {}
    for w in re.findall(r"[a-z0-9]+", text.lower()):
        counts[w] = counts.get(w, 0) + 1
    lines = [f"{k.upper():<12}{v:>6}" for k, v in sorted(counts.items())]
    return len("\n".join(lines))
