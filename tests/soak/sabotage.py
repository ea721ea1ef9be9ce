"""Ways to break a worker's store on purpose, each of which a soak must notice."""

import re

_RESULT_AT = re.compile(r'("kind":"(?:node|task)","at":")[0-9a-f]')
_CHECKSUM = re.compile(r"(n\d+\.\d+:)[0-9a-f]")


def forget(store):
    """The results are stored, but a resume does not find them."""
    read = store.read
    store.read = lambda *where: [_RESULT_AT.sub(r"\1x", entry) for entry in read(*where)]
    return store


def misfile(store):
    """The results are stored as those of other work."""
    return _editing(store, lambda entry: _RESULT_AT.sub(r"\1x", entry))


def garble(store):
    """What is stored is not quite what the nodes gave."""
    return _editing(store, lambda entry: _CHECKSUM.sub(r"\1x", entry))


def _editing(store, edit):
    append = store.append
    store.append = lambda thread_id, owner, entry, row: append(thread_id, owner, edit(entry), row)
    return store


SABOTAGES = {way.__name__: way for way in (forget, misfile, garble)}
