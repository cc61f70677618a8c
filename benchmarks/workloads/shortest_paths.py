def main(args):
    side = 160
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    distance = {(0, 0): 0}
    frontier = [(0, 0)]
    while frontier:
        reached = []
        for x, y in frontier:
            for dx, dy in steps:
                cell = (x + dx, y + dy)
                inside = 0 <= cell[0] < side and 0 <= cell[1] < side
                if inside and cell not in distance and (cell[0] * 7 + cell[1] * 13) % 11:
                    distance[cell] = distance[(x, y)] + 1
                    reached.append(cell)
        frontier = reached
    return [len(distance), max(distance.values())]
