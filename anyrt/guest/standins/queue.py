"""`queue`: it waits as `threading` does."""

import queue

from anyrt.guest.standins.threading import waited

vars(queue).update(time=waited)
