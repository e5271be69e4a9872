"""A Kopf operator that prints each new Widget of the group in $GROUP."""

import os

import kopf

print("STARTED", flush=True)


@kopf.on.create(os.environ["GROUP"], "widgets")
def created(name, **_):
    print("HANDLED", name, flush=True)
