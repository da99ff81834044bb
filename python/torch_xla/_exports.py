"""Gives the classes that this package re-exports from `markstep` their public names."""


def set_public_module(module: str, *classes: type) -> None:
    """Makes the classes name `module` as theirs.

    A pickle names a class by its module, and must still load after a private module moves.
    """
    for each in classes:
        each.__module__ = module
