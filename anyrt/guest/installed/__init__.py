"""Installed packages, such as openpyxl, inside the jail.

The host sends all of this when a run first imports a module that is not the standard library's, so
it costs other runs nothing. Importing `importer` changes nothing; its `load` does.
"""
