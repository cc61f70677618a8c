def main(args):
    rows = [
        {
            "id": i,
            "user": "u" + str(i % 97),
            "amount": (i * 37) % 1000,
            "tags": ["a", "b"] if i % 2 else ["c"],
        }
        for i in range(60000)
    ]
    by = {}
    for r in rows:
        g = by.setdefault(r["user"], {"n": 0, "sum": 0, "tags": []})
        g["n"] += 1
        g["sum"] += r["amount"]
        g["tags"].extend(r["tags"])
    top = sorted(by.items(), key=lambda kv: (-kv[1]["sum"], kv[0]))[:3]
    return [[k, v["sum"]] for k, v in top]
