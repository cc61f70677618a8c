"""Files: their bytes, their types, and moving them in and out in constant memory.

A file is a record in its object's dataset `files`, so it is deleted, kept and restored as any
record is. A row of `file_links` ties its id to a *content*: a row of `file_contents`, which all
files with equal bytes share. `sweep` removes a content once no record, live or kept, needs it.
"""
