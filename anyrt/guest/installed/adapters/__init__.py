"""Each of these fits the package of its name to the jail. `adapt` runs once it is imported."""
