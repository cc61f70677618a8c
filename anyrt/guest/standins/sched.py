"""`sched`: a scheduler reads the recorded clock, and sleeps through an effect."""

import sched

from anyrt.guest.stdlib.imports import view

sched.scheduler.__init__.__defaults__ = view("time").monotonic, view("time").sleep
