import json


def main(args):
    doc = [
        {
            "id": i,
            "title": "issue " + str(i),
            "labels": [{"name": "bug"}],
            "user": {"login": "u" + str(i % 50)},
        }
        for i in range(5000)
    ]
    n = 0
    for _ in range(5):
        back = json.loads(json.dumps(doc))
        n += len([d["title"] for d in back if d["user"]["login"].endswith("7")])
    return n
