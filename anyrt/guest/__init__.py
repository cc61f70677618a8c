"""What runs inside a worker: the language policy, fuel, a program's globals and its modules.

Each folder imports only from those listed after it: `process`, `installed`, `checker`,
`standins`, `runtime`, `stdlib`, `hostcalls`, `language`.

A worker serves one run, so the run's state is held in module variables. Importing a module here,
unless it is in `standins`, changes nothing else. The `install` functions, which alter the
interpreter, are for the template.
"""
