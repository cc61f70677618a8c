def parse(line):
    when, level, rest = line.split(" ", 2)
    fields = {}
    for pair in rest.split(";"):
        key, value = pair.split("=")
        fields[key.strip()] = value
    return {"when": when, "level": level.lower(), "fields": fields}


def main(args):
    levels = ["INFO", "WARN", "ERROR"]
    lines = [f"t{i} {levels[i % 3]} user=u{i % 40}; ms={i * 31 % 900}" for i in range(30000)]
    events = [parse(line) for line in lines]
    slow = [e for e in events if e["level"] != "info" and int(e["fields"]["ms"]) > 500]
    return [len(slow), sorted({e["fields"]["user"] for e in slow})[:3]]
