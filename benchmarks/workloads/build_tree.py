def grow(depth):
    children = [grow(depth - 1) for _ in range(4)] if depth else []
    return {"name": "node" + str(depth), "children": children}


def count(node):
    return 1 + sum([count(child) for child in node["children"]])


def main(args):
    return count(grow(8))
