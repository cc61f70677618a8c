"""DBOS on the database that the argument names. Each line of input asks for one measurement."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS


@DBOS.step()
def empty_step() -> None:
    pass


@DBOS.workflow()
def workflow(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        empty_step()
    return time.perf_counter() - start


def three_step_workflows(count: int, threads: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(workflow, [3] * count))
    return time.perf_counter() - start


def main() -> None:
    DBOS(config={"name": "baseline", "system_database_url": sys.argv[1], "log_level": "ERROR"})
    DBOS.launch()
    for line in sys.stdin:
        name, *numbers = line.split()
        measure = workflow if name == "steps" else three_step_workflows
        print(measure(*map(int, numbers)), flush=True)
    DBOS.destroy()


if __name__ == "__main__":
    main()
